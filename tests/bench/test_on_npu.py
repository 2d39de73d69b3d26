"""The benchmark's workloads, with their real weights, on the simulator."""

import jax
import numpy as np
import pytest

import jax_qnn
from support.on_npu import assert_close, call, on_cpu

pytestmark = pytest.mark.slow

LAYERS = ["dense_512", "dense_1024", "conv_64", "attention_128"]
MODELS = ["minilm", "resnet18", "gpt2_prefill", "gpt2_decode", "smollm_decode"]


@pytest.mark.parametrize("name", LAYERS + MODELS)
def test_ten_calls_are_ten_launches_with_the_same_bytes_and_no_warning(npu, qnn, name):
    from bench.workloads import WORKLOADS

    work = WORKLOADS[name]()
    f, arguments = jax_qnn.jit(work.fn), jax.device_put((work.params, *work.inputs), qnn)
    results, seen, warned = call(npu, lambda: [f(*arguments) for _ in range(10)])
    assert (seen.launches, warned) == (10, [])
    assert len({b"".join(leaf.tobytes() for leaf in jax.tree.leaves(result)) for result in results}) == 1
    assert_close(results[0], on_cpu(work.fn, work.params, *work.inputs), 5e-3 if name in LAYERS else 2e-2)


def test_greedy_generation_with_a_donated_cache_gives_the_cpu_s_text(npu, qnn, cpu):
    from bench.workloads import gpt2

    work = gpt2.decode_workload()

    def generate(device):
        step = jax.jit(gpt2.decode, donate_argnums=3)
        params, (token, position, cache) = jax.device_put((work.params, work.inputs), device)
        tokens, watched = [], []
        for offset in range(20):
            with npu.watch() as seen:
                logits, cache = step(params, token, position + offset, cache)
                token = jax.device_put(np.int32(np.asarray(logits).argmax(-1))[None], device)
            tokens.append(token.item())
            watched.append(seen)
        return tokens, watched

    tokens, watched = generate(qnn)
    assert tokens == generate(cpu)[0]
    assert [seen.launches for seen in watched] == [1] * 20
    assert [seen.compiles + seen.loads for seen in watched[1:]] == [0] * 19
