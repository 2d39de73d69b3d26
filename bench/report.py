"""What a report costs, and how true its shares are: python -m bench.report [time] [shares]

time    explain beside a compile of the same program, each in a new process with no cache
shares  each module's share beside what leaving it out saves, by Qualcomm's cost model
"""

import functools
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import psutil

import jax_qnn
from jax_qnn._inspect import Kind, report_on

Program = tuple[Callable[..., Any], np.ndarray]
_RNG = np.random.default_rng(0)


def _weights(*shape: int) -> np.ndarray:
    return (_RNG.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def _convolve(x: Any, w: np.ndarray) -> Any:
    layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // w.shape[2]
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=groups)


def _in_scope(without: str | None) -> Callable[..., Any]:
    def step(name: str, f: Callable[[Any], Any], x: Any) -> Any:
        with jax.named_scope(name):
            return x if name == without else f(x)

    return step


def transformer(tokens: int, width: int, blocks: int = 3, without: str | None = None) -> Program:
    step = _in_scope(without)
    shapes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
    weights = [[_weights(*shape) for shape in shapes] for _ in range(blocks)]

    def block(x: Any, w: list[np.ndarray]) -> Any:
        normed = step("norm", jax.nn.standardize, x)
        q, k, v = ((normed @ each).reshape(1, tokens, -1, 64) for each in w[:3])
        mixed = step("attention", lambda _: jax.nn.dot_product_attention(q, k, v), q * k + v)
        x = step("residual", lambda y: x + y, mixed.reshape(x.shape) @ w[3])
        return step("mlp", lambda y: y + jax.nn.gelu(y @ w[4]) @ w[5], x)

    return lambda x: functools.reduce(block, weights, x), _weights(1, tokens, width)


def convolutions(size: int, widths: list[int], without: str | None = None) -> Program:
    """Inverted residual blocks. With other `widths` in each, no two share a price."""
    step = _in_scope(without)
    weights = [
        [_weights(*shape) for shape in ((1, 1, 32, n), (3, 3, 1, n), (1, 1, n, 32), (3, 3, 32, 32))] for n in widths
    ]

    def block(x: Any, w: list[np.ndarray]) -> Any:
        y = step("depthwise", lambda y: _convolve(y, w[1]), step("activation", jax.nn.silu, _convolve(x, w[0])))
        y = step("gate", lambda y: y * jax.nn.sigmoid(y.mean((1, 2), keepdims=True)), jax.nn.relu(y))
        return step("dense", lambda y: _convolve(y, w[3]), step("residual", lambda y: x + y, _convolve(y, w[2])))

    return lambda x: functools.reduce(block, weights, x), _weights(1, size, size, 32)


def _quantized(program: Program) -> Program:
    return jax_qnn.quantize(program[0], [program[1]], "w8a16", progress=False), program[1]


TIMED: dict[str, Callable[[], Program]] = {
    "transformer": lambda: transformer(64, 192, blocks=34),
    "convolutions, all unlike": lambda: convolutions(28, [32 + 4 * n for n in range(39)]),
    "transformer, w8a16": lambda: _quantized(transformer(64, 192, blocks=15)),
}


def _cpu_seconds() -> float:
    """With the compiler's workers, whether they have ended or not."""
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def time_one(name: str, action: str) -> None:
    """Compiling is what a first call does before its launch. Both include JAX's tracing."""
    f, x = TIMED[name]()
    start = _cpu_seconds()
    report = report_on(Kind.PRICING, f, [x], {}) if action == "compile" else jax_qnn.explain(f, x)
    if action == "explain":
        str(report)
    print(_cpu_seconds() - start, len(report.layers), report.cycles)


def show_times() -> None:
    print("| Program | Layers | Compile, CPU s | `explain`, CPU s | Ratio |\n|---|--:|--:|--:|--:|")
    environment = os.environ | {"JAX_QNN_CACHE_DIR": "off", "JAX_QNN_SOC": "SA8255"}
    for name in TIMED:
        commands = ([sys.executable, "-m", "bench.report", "one", name, action] for action in ("compile", "explain"))
        compiled, explained = (subprocess.check_output(each, env=environment).split() for each in commands)
        assert compiled[1:] == explained[1:]
        plain, whole = float(compiled[0]), float(explained[0])
        print(f"| {name} | {int(compiled[1])} | {plain:.1f} | {whole:.1f} | {whole / plain:.2f} |", flush=True)


_LEFT_OUT = {
    transformer: ("norm", "attention", "residual", "mlp"),
    convolutions: ("activation", "depthwise", "gate", "residual", "dense"),
}


def show_shares() -> None:
    """The sizes are others than those that the rates of _report/shares.py were found on."""
    options, misses, misses_alone = {"tune": "off", "placement": "all"}, [], []
    transformers = [functools.partial(transformer, *size) for size in ((64, 512), (256, 256), (100, 320))]
    networks = [functools.partial(convolutions, size, [width] * 3) for size, width in ((80, 96), (28, 192))]
    print("| Program | Module | Saved | Share | By the layers' own prices |\n|---|---|--:|--:|--:|")
    for build in (*transformers, *networks):
        report = jax_qnn.explain(*build(), **options)
        own_total = sum(layer.cycles or 0 for layer in report.layers)
        for name in _LEFT_OUT[build.func]:
            members = [i for i, layer in enumerate(report.layers) if f"/{name}/" in layer.scope]
            f, x = build(without=name)
            saved = 1 - report_on(Kind.PRICING, f, [x], options).cycles / report.cycles
            share = sum(report.layer_cycles[i] for i in members) / report.cycles
            alone = sum(report.layers[i].cycles or 0 for i in members) / own_total
            misses.append(abs(share - saved))
            misses_alone.append(abs(alone - saved))
            print(f"| {build.func.__name__} {build.args[0]} | {name} | {saved:.0%} | {share:.0%} | {alone:.0%} |")
    for title, each in (("Shares", misses), ("Own prices", misses_alone)):
        print(f"{title} miss by {100 * np.mean(each):.1f} points on average, and by {100 * max(each):.0f} at worst")


if __name__ == "__main__":
    if sys.argv[1:2] == ["one"]:
        time_one(*sys.argv[2:])
    else:
        for part in sys.argv[1:] or ("time", "shares"):
            {"time": show_times, "shares": show_shares}[part]()
