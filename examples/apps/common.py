"""What the Python halves of the apps share."""

from collections.abc import Callable
from typing import Any

import jax

PyTree = Any


def on_cpu(f: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """The results of JAX's CPU backend, which an app should match."""
    return jax.device_get(jax.jit(f)(*jax.device_put(args, jax.devices("cpu")[0])))
