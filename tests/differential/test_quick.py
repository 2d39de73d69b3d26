"""Seeded samples of the fuzzers. `make fuzz` and `make fuzz-accuracy` run thousands of programs."""

import pytest

from differential.accuracy import outcome_of
from differential.chains import draw_chain, failure_of
from differential.compare import fuzz


@pytest.mark.parametrize("is_hostile", [False, True])
def test_random_programs_match_the_host(npu, is_hostile):
    outcomes = fuzz(npu, 30, is_hostile, run_seed=0)
    assert not [text for text in outcomes if text.startswith("WRONG")]
    assert outcomes["right, with launches"] >= 20


def test_random_programs_are_as_accurate_as_on_a_tpu(npu):
    outcomes = [outcome_of(npu, seed) for seed in range(40)]
    assert not [each for each in outcomes if each[1].startswith("WRONG")]
    assert [outcome for _, outcome, _ in outcomes].count("right, on the NPU") >= 25


@pytest.mark.parametrize("seed", [1511, 2554])
def test_a_rescaled_graph_is_verified_again_on_quiet_rows(npu, seed):
    assert outcome_of(npu, seed)[1] == "right, after a warning"


def test_rescaling_comes_before_adding_a_tiny_bias_apart(npu):
    assert outcome_of(npu, 1494)[1] == "right, after a warning"


def test_a_mask_holds_against_scores_of_tens_of_thousands(npu):
    assert outcome_of(npu, 2768)[1] == "right, on the NPU"


@pytest.mark.parametrize("seed", [153, 712, 964, 1039, 1255])
def test_a_chain_that_was_once_wrong(npu, seed):
    assert failure_of(npu, *draw_chain(seed), "forward") is None
