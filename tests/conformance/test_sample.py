import pytest

from conformance.run import run_harnesses


@pytest.mark.parametrize("x64", [False, True])
def test_a_fixed_sample_of_jaxs_harnesses_matches_the_cpu_backend(x64):
    tally = run_harnesses(x64=x64, one_in=60)
    assert not tally.new
    assert tally.passed > 150
