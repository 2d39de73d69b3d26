"""What libjaxqnn adds to Qualcomm's own library, in time and memory, in the same run: python -m bench.library"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_qnn

PROGRAM = Path(__file__).parents[1] / "build" / "plugin" / "library_costs"
RUNS = 101
RNG = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def costs(f: Any, *args: Any, runs: int = RUNS, **options: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.bundle")
        manifest = jax_qnn.export(f, *args, path=path, placement="all", tune="off", frozen_argnums=(), **options)
        libraries = {"JAX_QNN_LIBRARY_DIR": jax_qnn.get_target_device_info()["library_dir"]}
        printed = subprocess.check_output([PROGRAM, path, str(runs)], env=os.environ | libraries)
        return {"bytes": manifest["bytes"], **json.loads(printed)}


def steady_calls() -> None:
    small, large = normal(64, 64) / 8, normal(512, 512) / 23

    def step(x: jax.Array, position: jax.Array, cache: jax.Array) -> tuple[jax.Array, jax.Array]:
        cache = lax.dynamic_update_slice(cache, x @ small, (position, 0))
        return jax.nn.softmax(jnp.where(jnp.arange(128) <= position, x @ cache.T / 8, -1e9)) @ cache, cache

    cases = {
        "a dense layer, 1 x 64": costs(lambda x: x @ small, normal(1, 64)),
        "a dense layer, 16 x 512": costs(lambda x: x @ large, normal(16, 512)),
        "a dense layer, 128 x 512": costs(lambda x: x @ large, normal(128, 512)),
        "attention with a state of 128 x 64": costs(step, normal(1, 64), np.int32(9), normal(128, 64), state_argnums=2),
    }
    print("| A steady call | Launches | The library's microseconds | Its allocations | The simulator's microseconds |")
    print("|---|---|---|---|---|")
    for name, c in cases.items():
        assert c["host_runs"] == 0
        print(f"| {name} | {c['launches']} | {c['run'] * 1e6:.1f} | {c['allocations']} | {c['qnn_run'] * 1e6:,.0f} |")


def opening() -> None:
    layers = [normal(2048, 2048) / 45 for _ in range(10)]

    def deep(x: jax.Array) -> jax.Array:
        for weights in layers:
            x = jnp.tanh(x @ weights)
        return x

    c = costs(deep, normal(1, 2048), runs=0, verify="off")
    print(f"\n| Opening {c['bytes'] / 1e6:.0f} MB | Seconds | Private MB |\n|---|---|---|")
    print(f"| the library, with its checksums | {c['open']:.3f} | {c['private_kb'] / 1e3:.1f} |")
    print(f"| QNN's own load | {c['qnn_open']:.3f} | {c['qnn_kb'] / 1e3:.1f} |")


def stripped_size() -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "libjaxqnn.so")
        subprocess.run(["strip", "-o", copy, jax_qnn.get_cmake_dir().parents[1] / copy.name], check=True)
        print(f"\nThe stripped library has {copy.stat().st_size / 1e6:.2f} MB.")


if __name__ == "__main__":
    steady_calls()
    opening()
    stripped_size()
