"""Decoders at real contexts: the estimated cycles of an exported step, and the host's time for a token in JAX.

python -m bench.llm [host] [layers] [smollm]
"""

import argparse
import dataclasses
import functools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bench.workloads.llama import LLAMA_1B, SMOLLM2_135M, Llama
from tests.support.meter import Meter

START = np.int32(0)


def random_ids(model: Llama, batch: int, tokens: int) -> np.ndarray:
    return np.random.default_rng(tokens).integers(0, model.words, (batch, tokens), np.int32)


@functools.cache
def step_of(model: Llama, scheme: str) -> Callable[..., Any]:
    import jax_qnn

    step = functools.partial(model.step, model.random_params())
    if scheme == "float":
        return step
    return jax_qnn.quantize(step, [(random_ids(model, 1, 32), START, model.empty_cache(32))], scheme, progress=False)


def price(meter: Meter, name: str, model: Llama, scheme: str, context: int, tokens: int = 1, batch: int = 1) -> None:
    import jax_qnn

    example = random_ids(model, batch, tokens), START, model.empty_cache(context, batch)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.bin")
        manifest = jax_qnn.export(step_of(model, scheme), *example, path=path, state_argnums=2, verify="off")
    cycles = manifest["functions"][0]["estimated_cycles"]
    counts = [context, f"{batch} x {tokens}", f"{cycles:,}", meter.uncosted_kernels(cycles)]
    print(f"| {name} | {scheme} | {' | '.join(map(str, counts))} |", flush=True)


def print_header() -> None:
    print("| model | scheme | context | tokens | cycles | uncosted |", "|---" * 6 + "|", sep="\n")


def layers(meter: Meter) -> None:
    """Two layers and 512 words, so that the layers are what is priced."""
    small, large = (dataclasses.replace(model, layers=2, words=512) for model in (SMOLLM2_135M, LLAMA_1B))
    print_header()
    for scheme, context, tokens, batch in [
        ("float", 1024, 1, 1),
        ("float", 4096, 1, 1),
        ("float", 1024, 1, 4),
        ("w4a16", 1024, 1, 1),
        ("w4a16", 4096, 1, 1),
    ]:
        price(meter, "two layers of SmolLM2", small, scheme, context, tokens, batch)
    for tokens in (1, 128):
        price(meter, "two layers of Llama 3.2 1B", large, "w4a16", 4096, tokens)


def smollm(meter: Meter) -> None:
    print_header()
    for scheme in ("float", "w4a16"):
        price(meter, "SmolLM2-135M", SMOLLM2_135M, scheme, 1024)


def host(meter: Meter) -> None:
    """SmolLM2's cache and vocabulary. Its layers are narrowed, which spares the simulator and changes no port."""
    import jax_qnn

    model, qnn = dataclasses.replace(SMOLLM2_135M, width=96, hidden=96, heads=3), jax.devices("qnn")[0]
    step = jax_qnn.jit(model.step, donate_argnums=3, verify="off", tune="off")
    params, ids = jax.device_put((model.random_params(), random_ids(model, 1, 1)), qnn)
    print("| context | launches | the host's microseconds for a token |", "|---" * 3 + "|", sep="\n")
    for context in (128, 1024, 4096):
        cache, steps = jax.device_put(model.empty_cache(context), qnn), []
        for position in jax.device_put(list(np.arange(12, dtype=np.int32)), qnn):
            with meter.watch() as seen:
                _, cache = jax.block_until_ready(step(params, ids, position, cache))
            steps.append(seen)
        microseconds = 1e6 * statistics.median(seen.host_seconds for seen in steps[3:])
        print(f"| {context} | {steps[-1].launches} | {microseconds:,.0f} |", flush=True)


PARTS = {"host": host, "layers": layers, "smollm": smollm}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    args = parser.parse_args()
    meter = Meter()
    for name in args.parts or PARTS:
        PARTS[name](meter)


if __name__ == "__main__":
    main()
