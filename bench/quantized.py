"""Measure quantized models: accuracy on Qualcomm's simulator, and cycles beside ONNX Runtime's own quantization.

Cycles are the estimates of Qualcomm's cost model for the SA8255, and not measurements on silicon.
"""

import argparse
import functools
import warnings
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_qnn
from bench.__main__ import print_row
from bench.peer import quantized as peer
from bench.peer.quantized import Sample
from bench.workloads import WORKLOADS, PyTree, Workload, compare, gpt2, minilm, samples
from bench.workloads.nn import layer_norm, on_cpu
from tests.support.meter import Meter

CALIBRATION_SAMPLES = 128
PERPLEXITY_WINDOWS = 16

ENCODER_LEGEND = """\
Results on the simulator against float32 on XLA:CPU, for inputs that calibration has not seen. `cosine` is that of the
worst input, and `error` is the root mean square over all, relative to the results'. The peer is ONNX Runtime."""
PERPLEXITY_LEGEND = f"""\
DistilGPT-2's perplexity on {PERPLEXITY_WINDOWS * gpt2.CONTEXT:,} tokens, with quantization simulated on XLA:CPU."""
DECODE_LEGEND = """\
One decode step on the simulator. `share` is of the float step's cycles. `cosine` is that of the logits with those of
the same function on XLA:CPU, and `top` says whether the two pick the same token."""


def sentence_embedding(hidden: np.ndarray, _ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.asarray(hidden)[mask > 0].mean(0)


def encoder_row(
    meter: Meter,
    f: Callable[..., PyTree],
    tests: Sequence[Sample],
    wanted: list[np.ndarray],
    pool: Callable[..., PyTree],
) -> dict[str, object]:
    got = []
    for sample in tests:  # the first call also tunes and verifies
        with meter.watch() as seen:
            got.append(pool(np.asarray(f(*sample)), *sample))
    return {
        "launches": seen.launches,
        "cycles": f"{seen.cycles:,}" if seen.cycles else "-",
        "uncosted": seen.uncosted,
        "cosine": f"{compare.cosine(got, wanted):.5f}",
        "error": f"{np.linalg.norm(np.array(got) - wanted) / np.linalg.norm(wanted):.4f}",
    }


def measure_encoder(
    meter: Meter,
    name: str,
    targets: Sequence[tuple[str, str | None]],
    data: tuple[Sequence[Sample], Sequence[Sample]],
    pool: Callable[..., PyTree],
    with_peer: bool,
) -> None:
    """Each target is a scheme, and a chip other than the meter's or None."""
    work, (seen, tests) = WORKLOADS[name](), data
    f = functools.partial(work.fn, work.params)
    wanted = [pool(on_cpu(work.fn, work.params, *sample), *sample) for sample in tests]
    calibration = jax_qnn.quantize(f, seen).calibration
    for i, (scheme, soc) in enumerate(targets):
        ours = jax_qnn.jit(jax_qnn.quantize(f, calibration, scheme), soc=soc)
        label = f"{name} {scheme}" + (f" on {soc}" if soc else "")
        print_row(label, encoder_row(meter, ours, tests, wanted, pool), None if i else ENCODER_LEGEND)
        if with_peer and not soc:
            theirs = peer.quantized(work, seen, scheme, meter.library)
            print_row(f"{label}, peer", encoder_row(meter, theirs, tests, wanted, pool), None)


def measure_resnet(meter: Meter, args: argparse.Namespace) -> None:
    seen = list(samples.crops(samples.CALIBRATION_PHOTOS, CALIBRATION_SAMPLES))
    tests = list(samples.crops(samples.TEST_PHOTOS, args.tests))
    targets = [("w8a8", None), ("w8a16", None), ("w8a8", "QCM6490")]
    measure_encoder(meter, "resnet18", targets, (seen, tests), lambda logits, _: logits, not args.no_peer)


def measure_minilm(meter: Meter, args: argparse.Namespace) -> None:
    texts = samples.calibration_texts(CALIBRATION_SAMPLES), samples.held_out_texts(args.tests)
    seen, tests = (samples.padded_ids(minilm.REPO, each, minilm.TOKENS) for each in texts)
    measure_encoder(meter, "minilm", [("w8a16", None)], (seen, tests), sentence_embedding, not args.no_peer)


def surprise(params: PyTree, ids: Array) -> Array:
    """Return the mean negative log-likelihood of each token after the first."""
    tokens = ids.shape[1]
    x = jnp.asarray(params["words"])[ids] + params["positions"][:tokens]
    for p in params["layers"]:
        x = x + gpt2.attend(p, *gpt2.project(p, x), jnp.tril(jnp.ones((tokens, tokens), bool)))
        x = x + gpt2.mlp(p, x)
    logits = layer_norm(params["norm"], x[:, :-1], gpt2.EPS) @ jnp.asarray(params["words"]).T
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), ids[:, 1:, None], axis=-1).mean()


def measure_perplexity(_meter: Meter, _args: argparse.Namespace) -> None:
    f = functools.partial(surprise, gpt2.load_params())
    windows = samples.token_windows(gpt2.REPO, PERPLEXITY_WINDOWS, gpt2.CONTEXT)
    perplexities = {}
    for scheme in "float", "w8", "w4":
        g = jax.jit(f) if scheme == "float" else jax_qnn.quantize(f, scheme=scheme)
        perplexities[scheme] = perplexity = np.exp(np.mean([g(ids) for ids in windows]))
        row = {"perplexity": f"{perplexity:.2f}", "rise": f"{perplexity / perplexities['float'] - 1:.1%}"}
        print_row(f"gpt2 {scheme}", row, PERPLEXITY_LEGEND if scheme == "float" else None)


def closed_over(work: Workload) -> Callable[..., PyTree]:
    params = jax.tree.map(jnp.asarray, work.params)
    return lambda *inputs: work.fn(params, *inputs)


def earlier_steps(work: Workload) -> list[tuple[PyTree, ...]]:
    """Return steps at the positions before the workload's, with random tokens."""
    token, position, cache = work.inputs
    rng = np.random.default_rng(0)
    return [(rng.integers(1000, size=token.shape, dtype=np.int32), position - back, cache) for back in range(1, 17)]


def measure_decode(meter: Meter, args: argparse.Namespace) -> None:
    for name in args.decoders:
        work = WORKLOADS[name]()
        f, cycles = closed_over(work), {}
        for scheme in "float", *args.decode_schemes:
            data = None if scheme in ("w8", "w4") else earlier_steps(work)
            g = f if scheme == "float" else jax_qnn.quantize(f, data, scheme)
            with meter.watch() as seen:
                got = np.asarray(jax_qnn.jit(g)(*work.inputs)[0])
            want = on_cpu(g, *work.inputs)[0]
            cycles[scheme] = seen.cycles
            row = {
                "launches": seen.launches,
                "cycles": f"{seen.cycles:,}",
                "share": f"{seen.cycles / cycles['float']:.2f}",
                "DDR MB": f"{seen.read / 1e6:.1f}",
                "uncosted": seen.uncosted,
                "cosine": f"{compare.cosine(got, want):.5f}",
                "top": "same" if got.argmax() == want.argmax() else "differs",
            }
            print_row(f"{name} {scheme}", row, DECODE_LEGEND if scheme == "float" else None)


PARTS = {
    "resnet18": measure_resnet,
    "minilm": measure_minilm,
    "perplexity": measure_perplexity,
    "decode": measure_decode,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantized", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"all by default; any of {', '.join(PARTS)}")
    parser.add_argument("--tests", type=int, default=6, help="how many inputs to run on the simulator (at least 2)")
    parser.add_argument("--decoders", nargs="+", default=["gpt2_decode"], choices=["gpt2_decode", "smollm_decode"])
    parser.add_argument("--decode-schemes", nargs="+", default=["w8", "w4", "w4a16"], metavar="SCHEME")
    parser.add_argument("--no-peer", action="store_true", help="skip ONNX Runtime")
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"unknown part {unknown[0]}; the valid ones are {', '.join(PARTS)}")
    warnings.simplefilter("always", jax_qnn.QnnWarning)
    meter = Meter()
    for part in args.parts or PARTS:
        PARTS[part](meter, args)


if __name__ == "__main__":
    main()
