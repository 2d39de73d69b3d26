"""A seeded sample of the differential fuzzer. `make fuzz` runs 5,000 programs."""

import pytest

from differential.compare import fuzz


@pytest.mark.parametrize("is_hostile", [False, True])
def test_random_programs_match_the_host(npu, is_hostile):
    outcomes = fuzz(npu, 30, is_hostile, run_seed=0)
    assert not [text for text in outcomes if text.startswith("WRONG")]
    assert outcomes["right, with launches"] >= 20
