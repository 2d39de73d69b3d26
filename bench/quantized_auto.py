"""Measure scheme="auto" on pretrained models, and SmolLM2's perplexity in each scheme.

Accuracy is that of the quantized function on XLA:CPU, for inputs that calibration has not seen. Cycles are estimates
of Qualcomm's cost model for the SA8255, with 2,000 for each kernel that it counts as free, and not measurements.
"""

import argparse
import functools
import time
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jax_qnn
from bench.__main__ import print_row
from bench.workloads import PyTree, Workload, llama, mobile, samples, smollm, transformers
from jax_qnn._inspect import Kind, report_on
from jax_qnn._quantize.speed import charged_cycles

MAX_ERROR, SOC = 0.12, "SA8255"
SMOLLM, WINDOWS = "HuggingFaceTB/SmolLM2-135M", 16

AUTO_LEGEND = f"""\
scheme="auto" with max_error={MAX_ERROR}. `share` is of the cycles in floats. `error` is the root mean square on
the test inputs, relative to the results', and `agree` is the share of rows with the same largest result."""
SMOLLM_LEGEND = f"SmolLM2-135M's perplexity on {WINDOWS * smollm.CONTEXT:,} tokens. Calibration had as many others."

Data = tuple[Sequence[tuple[np.ndarray, ...]], Sequence[tuple[np.ndarray, ...]]]


def photographs(seen: int, unseen: int) -> Data:
    return list(samples.crops(samples.CALIBRATION_PHOTOS, seen)), list(samples.crops(samples.TEST_PHOTOS, unseen))


def texts(seen: int, unseen: int) -> Data:
    encode = functools.partial(samples.padded_ids, transformers.SENTIMENT_VOCABULARY, tokens=transformers.TOKENS)
    return encode(samples.calibration_texts(seen)), encode(samples.held_out_texts(unseen))


def spectra(seen: int, unseen: int) -> Data:
    return list(samples.babble_spectra(0, seen)), list(samples.babble_spectra(seen, unseen))


MODELS: dict[str, tuple[Callable[[], Workload], Callable[[], Data]]] = {
    "mobilenet": (lambda: mobile.workload(mobile.MOBILENET), lambda: photographs(64, 30)),
    "efficientnet": (lambda: mobile.workload(mobile.EFFICIENTNET), lambda: photographs(64, 30)),
    "dinov2": (transformers.dino_workload, lambda: photographs(36, 12)),
    "distilbert": (transformers.sentiment_workload, lambda: texts(48, 30)),
    "whisper": (transformers.whisper_workload, lambda: spectra(8, 3)),
}


def cycles_of(f: Callable[..., PyTree], inputs: Sequence[np.ndarray]) -> float:
    report = report_on(Kind.PRICING, f, inputs, {"soc": SOC, "verify": "off"})
    assert report.graphs == 1, f"{report.graphs} graphs"
    return charged_cycles(report)


def distance(got: PyTree, wanted: PyTree) -> str:
    return f"{np.linalg.norm(np.subtract(got, wanted)) / np.linalg.norm(wanted):.3f}"


def measure_auto(name: str, args: argparse.Namespace, legend: str | None) -> None:
    work, (seen, tests) = MODELS[name][0](), MODELS[name][1]()
    f = functools.partial(work.fn, work.params)
    start = time.process_time()
    g = jax_qnn.quantize(f, seen, "auto", max_error=MAX_ERROR, soc=SOC)
    seconds = time.process_time() - start
    with jax.disable_jit():  # for so few inputs, that is quicker than compiling
        wanted, got = (np.array([each(*sample) for sample in tests]) for each in (f, g))
    floats, cycles = cycles_of(f, tests[0]), cycles_of(g, tests[0])
    row = {
        "float cycles": f"{floats:,}",
        "cycles": f"{cycles:,}",
        "share": f"{cycles / floats:.2f}",
        "g.error": f"{g.error:.3f}",
        "error": distance(got, wanted),
        "agree": f"{np.mean(got.argmax(-1) == wanted.argmax(-1)):.0%}",
        "CPU s": f"{seconds:.0f}",
        "layers": " ".join(f"{scheme}:{[*g.layers.values()].count(scheme)}" for scheme in sorted({*g.layers.values()})),
    }
    if args.simulate:
        row["on the simulator"] = distance(jax_qnn.jit(g, soc=SOC, verify="off")(*tests[0]), wanted[0])
    print_row(name, row, legend)


def all_logits(params: PyTree, ids: Array) -> Array:
    """Return SmolLM2's logits for every position of [1, CONTEXT] tokens."""
    empty = jnp.zeros((1, smollm.CONTEXT, smollm.KV_HEADS, smollm.HEAD_DIM))

    def layer(x: Array, p: PyTree) -> tuple[Array, None]:
        x = x + smollm.attention(p, llama.rms_norm(p["attention_norm"], x), jnp.int32(0), (empty, empty))[0]
        h = llama.rms_norm(p["mlp_norm"], x)
        return x + (jax.nn.silu(h @ p["gate"]) * (h @ p["up"])) @ p["down"], None

    x, _ = lax.scan(layer, jnp.asarray(params["words"])[ids], params["layers"])
    return llama.rms_norm(params["norm"], x) @ params["words"].T


@jax.disable_jit()  # XLA:CPU takes minutes to compile all 30 layers
def perplexity(f: Callable[..., Array], windows: np.ndarray) -> float:
    def chances(ids: Array) -> Array:
        return jax.nn.log_softmax(f(ids)[0, :-1])[np.arange(ids.size - 1), ids[0, 1:]]

    # Several at once, since each call prepares the weights anew.
    return float(np.exp(-np.mean([jax.vmap(chances)(half) for half in np.split(windows, 2)])))


def measure_smollm() -> None:
    f = functools.partial(all_logits, smollm.load_params(SMOLLM))
    windows = samples.token_windows(SMOLLM, WINDOWS, smollm.CONTEXT)
    floats = perplexity(f, windows)
    print_row("smollm float", {"perplexity": f"{floats:.2f}", "rise": "-"}, SMOLLM_LEGEND)
    calibration = list(samples.calibration_windows(SMOLLM, WINDOWS, smollm.CONTEXT))
    for scheme in "w4a16", "w8a16":
        g = jax_qnn.quantize(f, calibration, scheme)
        calibration, own = g.calibration, perplexity(g, windows)
        del g  # with its weights
        print_row(f"smollm {scheme}", {"perplexity": f"{own:.2f}", "rise": f"{own / floats - 1:.1%}"}, None)


def main() -> None:
    parts = [*MODELS, "smollm"]
    parser = argparse.ArgumentParser(prog="python -m bench.quantized_auto", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"all by default; any of {', '.join(parts)}")
    parser.add_argument("--simulate", action="store_true", help="also run one test input on Qualcomm's simulator")
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in parts]:
        parser.error(f"unknown part {unknown[0]}; the valid ones are {', '.join(parts)}")
    for i, name in enumerate(part for part in args.parts or parts if part in MODELS):
        measure_auto(name, args, None if i else AUTO_LEGEND)
    if "smollm" in (args.parts or parts):
        measure_smollm()


if __name__ == "__main__":
    main()
