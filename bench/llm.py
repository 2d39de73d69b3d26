"""Decoders at real contexts: their estimated cycles, the host's time for a token, a warm start, and memory.

python -m bench.llm [host] [layers] [smollm] [pretrained] [warm] [billion]
"""

import argparse
import dataclasses
import functools
import operator
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from bench.fresh import peak_private_bytes
from bench.workloads import PyTree
from bench.workloads.llama import LLAMA_1B, SMOLLM2_135M, Llama
from bench.workloads.samples import calibration_windows, token_windows
from bench.workloads.smollm import load_params
from tests.support.meter import Meter

START = np.int32(0)
PRETRAINED = "HuggingFaceTB/SmolLM2-135M"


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


def pretrained(meter: Meter) -> None:
    """SmolLM2's own weights in w4a16: a step in JAX at 1,024, after a prompt of 100 tokens, against XLA:CPU."""
    import jax_qnn

    model, params = SMOLLM2_135M, load_params(PRETRAINED)
    step = functools.partial(model.step, params | {"layers": unstacked(params["layers"], model.layers)})
    windows = [(ids, START, model.empty_cache(128)) for ids in calibration_windows(PRETRAINED, 4, 128)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jax_qnn.QnnWarning)  # of what 4 bits lose, which bench-quantized-auto measures
        quantized = jax_qnn.quantize(step, windows, "w4a16", progress=False)
    ids = token_windows(PRETRAINED, 1, 128)[0]
    with jax.disable_jit():  # XLA:CPU takes minutes to compile all 30 layers
        args = ids[:, 100:101], np.int32(100), step(ids[:, :100], START, model.empty_cache(1024))[1]
        wanted = np.asarray(quantized(*args)[0])
    with meter.watch() as seen:
        got = np.asarray(jax_qnn.jit(quantized, donate_argnums=2, verify="off")(*args)[0])
    error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    print("| launches | cycles | uncosted | error of the logits | same token |", "|---" * 5 + "|", sep="\n")
    print(f"| {seen.launches} | {seen.cycles:,} | {seen.uncosted} | {error:.4f} | {got.argmax() == wanted.argmax()} |")


def stacked(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: jnp.stack(parts), *trees)


def unstacked(tree: PyTree, count: int) -> list[PyTree]:
    return [jax.tree.map(operator.itemgetter(i), tree) for i in range(count)]


def host_microseconds(meter: Meter, f: Callable[..., Any], params: PyTree, ids: np.ndarray, cache: PyTree) -> str:
    """The median with an idle stand-in for the NPU; and after the simulator, which leaves the CPU's caches cold."""
    import jax_qnn

    step = jax_qnn.jit(f, donate_argnums=3, verify="off", tune="off")
    positions = list(np.arange(100, dtype=np.int32))
    params, ids, cache, positions = jax.device_put((params, ids, cache, positions), jax.devices("qnn")[0])

    def median_over(some: Sequence[Any]) -> str:
        nonlocal cache
        seconds = []
        for position in some:
            with meter.watch() as seen:
                logits, cache = step(params, ids, position, cache)
                logits.block_until_ready()
            assert seen.launches == 1
            seconds.append(seen.host_seconds)
        return f"{1e6 * statistics.median(seconds[3:]):,.0f}"

    simulated = median_over(positions[:8])
    with meter.fault("idle"):
        return f"{median_over(positions[8:])} ({simulated})"


def host(meter: Meter) -> None:
    """SmolLM2's cache and vocabulary. Its layers are narrowed, which spares the simulator and changes no port."""
    model = dataclasses.replace(SMOLLM2_135M, width=96, hidden=96, heads=3)
    params, ids, quantized = model.random_params(), random_ids(model, 1, 1), step_of(model, "w4a16")

    def on_stacks(params: PyTree, ids: Any, start: Any, cache: PyTree) -> PyTree:
        params = params | {"layers": unstacked(params["layers"], model.layers)}
        logits, cache = model.step(params, ids, start, unstacked(cache, model.layers))
        return logits, stacked(cache)

    print("The host's microseconds for a token, beside a launch that idles (and beside the simulator).")
    print("| context | w4a16 | floats, arrays for each layer | floats, stacked arrays |", "|---" * 4 + "|", sep="\n")
    for context in (128, 1024, 4096):
        cache = model.empty_cache(context)
        times = (
            host_microseconds(meter, lambda _, *args: quantized(*args), None, ids, cache),
            host_microseconds(meter, model.step, params, ids, cache),
            host_microseconds(meter, on_stacks, params | {"layers": stacked(params["layers"])}, ids, stacked(cache)),
        )
        print(f"| {context} | {' | '.join(times)} |", flush=True)


def in_a_new_process(part: Callable[[], None]) -> int:
    """Returns the peak of its private memory and its workers'."""
    command = [sys.executable, "-c", f"import bench.llm; bench.llm.{part.__name__}()"]
    with psutil.Popen(command, cwd=Path(__file__).parents[1]) as child:
        peak = peak_private_bytes(child)
    if child.returncode:
        raise SystemExit(child.returncode)
    return peak


def first_token() -> None:
    import jax_qnn

    model, qnn = SMOLLM2_135M, jax.devices("qnn")[0]
    step = jax_qnn.jit(model.step, donate_argnums=3)
    args = jax.device_put((model.random_params(), random_ids(model, 1, 1), START, model.empty_cache(1024)), qnn)
    start = time.perf_counter()
    lowered = step.lower(*args)
    traced = time.perf_counter()
    jax.block_until_ready(lowered.compile()(*args))
    Path(os.environ["QNN_METER"], "seconds").write_text(f"{traced - start} {time.perf_counter() - traced}")


def warm(meter: Meter) -> None:
    """SmolLM2's first token in floats, with an empty cache, and then in processes that find its graph there."""
    print("| start | JAX's tracing, s | QNN's load, s | the rest, s |", "|---" * 4 + "|", sep="\n")
    for name in "cold", "warm", "warm":
        with meter.watch() as seen:
            in_a_new_process(first_token)
        tracing, call = map(float, (meter.folder / "seconds").read_text().split())
        rest = call - seen.load_seconds - seen.simulator_seconds
        print(f"| {name} | {tracing:.2f} | {seen.load_seconds:.2f} | {rest:.2f} |", flush=True)


def export_billion() -> None:
    import jax_qnn

    meter, step = Meter(), functools.partial(LLAMA_1B.step, LLAMA_1B.random_params(jnp.bfloat16))
    sample = random_ids(LLAMA_1B, 1, 32), START, LLAMA_1B.empty_cache(32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jax_qnn.QnnWarning)  # that random weights lose much in 4 bits
        step = jax_qnn.quantize(step, [sample], "w4a16", progress=False)
    tokens, cache = {"prefill": 128, "decode": 1}, LLAMA_1B.empty_cache(4096)
    functions = {name: (step, random_ids(LLAMA_1B, 1, count), START, cache) for name, count in tokens.items()}
    with tempfile.TemporaryDirectory() as folder:
        manifest = jax_qnn.export(functions, path=Path(folder, "model.bundle"), state_argnums=2, verify="off")
    for function in manifest["functions"]:
        cycles = [graph["estimated_cycles"] for graph in function["plans"][0]["graphs"]]
        uncosted = sum(map(meter.uncosted_kernels, cycles))
        print(f"| {function['name']} | {len(cycles)} | {sum(cycles):,} | {uncosted} |", flush=True)
    print(f"The bundle has {manifest['bytes'] / 1e9:.2f} GB.")


def billion(_: Meter) -> None:
    """All of Llama 3.2 1B's shapes, from bfloat16 weights to a bundle in w4a16 at 4,096, in a process of its own."""
    print("| function | contexts | cycles | uncosted |", "|---" * 4 + "|", sep="\n", flush=True)
    peak = in_a_new_process(export_billion)
    print(f"The process and its workers peaked at {peak / 1e9:.2f} GB of private memory.")


PARTS = {"host": host, "layers": layers, "smollm": smollm, "pretrained": pretrained, "warm": warm, "billion": billion}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    args = parser.parse_args()
    meter = Meter()
    for name in args.parts or PARTS:
        PARTS[name](meter)


if __name__ == "__main__":
    main()
