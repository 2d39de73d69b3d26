"""How our own compile time and memory grow with a program, Qualcomm's compiler aside: python -m bench.scaling"""

import argparse
import dataclasses
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxlib import _jax

OWN_COMPILE = Path(__file__).parents[1] / "build" / "tools" / "own_compile"
STABLEHLO_VERSION = "1.17.0"
T = "tensor<8x8xf32>"


def _function(inputs: int, lines: list[str], results: list[str]) -> str:
    """Written as text, since JAX takes a minute to trace 100,000 ops. Each op has a source line of its own."""
    parameters = ", ".join(f"%x{i}: {T}" for i in range(inputs))
    types = ", ".join([T] * len(results))
    body = "\n".join(f'%v{i} = {line} loc("model.py":{i + 1}:1)' for i, line in enumerate(lines))
    return f"func.func @main({parameters}) -> ({types}) {{\n{body}\nreturn {', '.join(results)} : {types}\n}}"


def _chain(ops: int, *steps: str) -> str:
    lines = [steps[i % len(steps)].format(f"%v{i - 1}" if i else "%x0") for i in range(ops)]
    return _function(2, lines, [f"%v{ops - 1}"])


ADD, MULTIPLY, TANH = (f"stablehlo.{op} : {T}" for op in ("add {}, %x0", "multiply {}, %x1", "tanh {}"))
DOT = f"stablehlo.dot_general {{}}, %x1, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}"
TRANSPOSE = f"stablehlo.transpose {{}}, dims = [1, 0] : ({T}) -> {T}"
HOST_ONLY = f"stablehlo.cbrt {{}} : {T}"


def _side_by_side(ops: int) -> str:
    lines = [f"stablehlo.add %x{i}, %x{i + 1} : {T}" for i in range(ops)]
    return _function(ops + 1, lines, [f"%v{i}" for i in range(ops)])


def _transformer(layers: int, width: int = 128, heads: int = 4, tokens: int = 64) -> str:
    def block(x: Any, w: dict[str, Any]) -> Any:
        q, k, v = (part.reshape(1, tokens, heads, -1) for part in jnp.split(jax.nn.standardize(x) @ w["qkv"], 3, -1))
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w["out"]
        return x + jax.nn.gelu(jax.nn.standardize(x) @ w["up"]) @ w["down"]

    def model(weights: list[dict[str, Any]], x: Any) -> Any:
        for w in weights:
            x = block(x, w)
        return x

    shapes = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, 4 * width), "down": (4 * width, width)}
    weights = [{name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes.items()}] * layers
    return str(
        jax.jit(model).lower(weights, jax.ShapeDtypeStruct((tokens, width), jnp.float32)).as_text(debug_info=True)
    )


# Each has its smaller size, and its placement.
PROGRAMS: dict[str, tuple[Callable[[int], str], int, str]] = {
    "elementwise ops": (lambda ops: _chain(ops, ADD, MULTIPLY, TANH), 10_000, "all"),
    "ops with matmuls": (lambda ops: _chain(ops, DOT, ADD, TANH, TRANSPOSE), 10_000, "all"),
    "ops in many graphs": (lambda ops: _chain(ops, *[DOT, ADD, TANH] * 3, HOST_ONLY), 10_000, "all"),
    "ops, arguments and results": (_side_by_side, 10_000, "all"),
    "transformer layers": (_transformer, 12, "auto"),
}


@dataclasses.dataclass
class Cost:
    compile_seconds: float
    plan_seconds: float
    peak_bytes: float
    graphs: float


def measure(text: str, placement: str, count: int) -> Cost:
    """The best of a few rounds, each in a process of its own."""
    bytecode = _jax.mlir.serialize_portable_artifact(text, STABLEHLO_VERSION, use_mixed_serialization=True)
    environment = os.environ | {"JAX_QNN_PLACEMENT": placement}
    rounds = [subprocess.check_output([OWN_COMPILE], input=bytecode, env=environment).split() for _ in range(count)]
    return Cost(*(min(map(float, column)) for column in zip(*rounds, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="run only the programs with these words in their name")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'':36}{'graphs':>7}{'compile, s':>12}{'plan, s':>9}{'peak, MiB':>11}{'time':>7}{'memory':>8}")
    for name, (write, size, placement) in PROGRAMS.items():
        if arguments.words not in name:
            continue
        small, large = (measure(write(count), placement, arguments.rounds) for count in (size, 10 * size))
        time = (large.compile_seconds + large.plan_seconds) / (small.compile_seconds + small.plan_seconds)
        growth = f"{time:6.1f}x{large.peak_bytes / small.peak_bytes:7.1f}x"
        for count, cost, end in (size, small, ""), (10 * size, large, growth):
            figures = f"{cost.graphs:7.0f}{cost.compile_seconds:12.3f}{cost.plan_seconds:9.3f}"
            print(f"{count:7,} {name:28}{figures}{cost.peak_bytes / 2**20:11.0f}{end}", flush=True)


if __name__ == "__main__":
    main()
