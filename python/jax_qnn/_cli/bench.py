"""jax-qnn bench."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_qnn
from jax_qnn import _native
from jax_qnn._cli.doctor import versions
from jax_qnn._report.wording import whole
from jax_qnn._spinner import spinner

_HEADS = 8
_SECONDS, _MOST_CALLS = 1.0, 200


def _dense(params: list[Any], x: Any) -> Any:
    return jax.nn.relu(x @ params[0] + params[1])


def _conv(params: list[Any], x: Any) -> Any:
    y = jax.lax.conv_general_dilated(x, params[0], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return jax.nn.relu(y)


def _attention(params: list[Any], x: Any) -> Any:
    q, k, v = ((x @ w).reshape(*x.shape[:2], _HEADS, -1) for w in params[:3])
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1])
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape) @ params[3]


# The function, the shapes of its weights, and the shape of its input.
_LAYERS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]], tuple[int, ...]]] = {
    "dense_512": (_dense, [(512, 512), (512,)], (128, 512)),
    "dense_1024": (_dense, [(1024, 1024), (1024,)], (1024, 1024)),
    "conv_64": (_conv, [(3, 3, 32, 32)], (1, 64, 64, 32)),
    "attention_128": (_attention, [(512, 512)] * 4, (1, 128, 512)),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--layer", action="append", choices=_LAYERS, help="only this one; may be repeated")


def _timed(f: Callable[..., Any], *args: Any) -> tuple[np.ndarray, float, float]:
    """The result, the seconds of the first call, and the median milliseconds of those after it."""
    start = time.perf_counter()
    result = np.asarray(f(*args))
    first = time.perf_counter() - start
    times: list[float] = []
    while sum(times) < _SECONDS and len(times) < _MOST_CALLS:
        start = time.perf_counter()
        f(*args).block_until_ready()
        times.append(time.perf_counter() - start)
    return result, first, 1000 * statistics.median(times)


def _rows(name: str, backends: dict[str, bool]) -> Iterator[list[str]]:
    layer, weight_shapes, input_shape = _LAYERS[name]
    rng = np.random.default_rng(0)
    weights = [
        rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1])) ** 0.5 for shape in weight_shapes
    ]
    arrays = (weights, rng.standard_normal(input_shape, np.float32))
    with spinner(f"{name} on XLA:CPU"):
        want, first, steady = _timed(jax.jit(layer), *jax.device_put(arrays, jax.devices("cpu")[0]))
    yield ["XLA:CPU", f"{steady:.3f}", f"{first:.1f}", "", "", ""]
    for backend, is_simulator in backends.items():
        label = f"QNN {backend} simulator" if is_simulator else f"QNN {backend}"
        try:
            with spinner(f"{name} on {label}"):
                f = jax_qnn.jit(layer, backend=backend, placement="all", frozen_argnums=0)
                args = jax.device_put(arrays, jax.devices("qnn")[0])
                got, first, steady = _timed(f, *args)
                report = jax_qnn.explain(f, *args)
        except RuntimeError as error:
            yield [label, "", "", "", "", f"failed: {str(error).splitlines()[0]}"]
            continue
        notes = [f"cycles {report.cycles_basis}"] if report.cycles else []
        notes += [f"{len(report.host_ops)} ops on the host"] if report.host_ops else []
        error_share = np.abs(got - want).max() / np.abs(want).max()
        milliseconds = "not measured" if is_simulator else f"{steady:.3f}"
        yield [
            label,
            milliseconds,
            f"{first:.1f}",
            whole(report.cycles),
            f"{error_share:.1e}",
            "; ".join(notes + report.changes),
        ]


def run(args: argparse.Namespace) -> int:
    backends, lines = {}, [versions()]
    for backend in _native.BACKENDS:
        try:
            version, backends[backend] = _native.probe(backend)
            lines.append(f"QNN {backend}: QAIRT {version}")
        except RuntimeError:
            lines.append(f"QNN {backend}: does not load; `jax-qnn doctor` says why")
    lines.append(f"Device: {jax_qnn.get_target_device_info()['device_kind']}")
    print(*(f"- {line}" for line in lines), "", sep="\n")
    print(
        "| layer | runs on | ms a call, measured | first call, s | cycles | error | notes |", "|---" * 7 + "|", sep="\n"
    )
    has_failed = False
    for name in args.layer or _LAYERS:
        for row in _rows(name, backends):
            has_failed |= row[-1].startswith("failed")
            print(f"| {name} | {' | '.join(row)} |", flush=True)
    return int(has_failed)
