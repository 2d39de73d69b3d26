"""The benchmark compares like with like. The slow tests need its own dependencies, and fetch the models."""

import pytest

from bench.bound import DDR_BYTES_PER_CYCLE, MULTIPLY_ADDS_PER_CYCLE, least_cycles
from bench.workloads import WORKLOADS
from bench.workloads.compare import error
from bench.workloads.nn import on_cpu


def test_the_bound_is_the_slower_of_memory_and_arithmetic():
    assert least_cycles(WORKLOADS["dense_1x1536x4096"]()) == round(1536 * 4096 * 2 / DDR_BYTES_PER_CYCLE)
    assert least_cycles(WORKLOADS["conv_64"]()) == round(64 * 64 * 3 * 3 * 32 * 32 / MULTIPLY_ADDS_PER_CYCLE)
    projections, mixing = 4 * 512 * 512 * 512, 2 * 512 * 512 * 512
    assert least_cycles(WORKLOADS["attention_512x512"]()) == round((projections + mixing) / MULTIPLY_ADDS_PER_CYCLE)


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_peer_computes_the_same_function(name):
    import onnxruntime

    from bench.peer.models import build

    onnxruntime.disable_telemetry_events()
    work = WORKLOADS[name]()
    model, feeds = build(work)
    got = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
    assert error(got, on_cpu(work.fn, work.params, *work.inputs)) < 1e-4
