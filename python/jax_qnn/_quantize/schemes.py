"""The schemes, and the grids that activations are rounded to."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

FLOAT, AUTO = "float", "auto"


@dataclasses.dataclass(frozen=True)
class Scheme:
    """How many bits a layer's weights and activations have; None for floats."""

    weight_bits: int | None
    activation_bits: int | None
    finer: str | None
    """The next scheme up, for a layer that loses too much in this one."""
    block: int | None = None
    """How many weights of a channel share a scale; None for all."""


SCHEMES = {
    "w8a8": Scheme(8, 8, "w8a16"),
    "w8a16": Scheme(8, 16, FLOAT),
    "w4a8": Scheme(4, 8, "w8a8"),
    "w4a16": Scheme(4, 16, "w8a16"),
    "w8": Scheme(8, None, FLOAT),
    "w4": Scheme(4, None, "w8", block=32),
    FLOAT: Scheme(None, None, None),
}


Schemes = dict[str, str]  # by the name of a layer


def scheme_name(name: object, *others: str) -> str:
    """`name` as a key of SCHEMES, or as one of `others`."""
    key = FLOAT if name is None else str(name).strip().lower()
    if key not in (*SCHEMES, *others):
        raise ValueError(f"unknown scheme {name!r}; the valid ones are {', '.join([*SCHEMES, *others])}")
    return key


class Grid(NamedTuple):
    """The numbers n * scale, for n from `lowest` to `highest`."""

    scale: float
    lowest: int
    highest: int


def grid_covering(low: float, high: float, bits: int, is_symmetric: bool) -> Grid:
    """`is_symmetric` is for a signed grid. A product of two activations needs that, or is quicker with it."""
    low, high, top = min(low, 0.0), max(high, 0.0), 2**bits - 1
    if high - low < 1e-30:
        high = 1.0
    if low < 0 and is_symmetric:
        scale, lowest = max(-low, high) / (top // 2), -(top // 2) - 1
    else:
        scale = (high - low) / top
        lowest = round(low / scale)
    single = np.float32(scale)
    # A compiler would drop a factor of 1, and the rounding could then not be recognised.
    return Grid(float(single if single != 1 else np.float32(1 + 2**-20)), lowest, lowest + top)


@jax.custom_jvp
def _rounded(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


@_rounded.defjvp
def _straight_through(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _rounded(primals[0]), tangents[0]


def round_to(x: Array, scale: float | Array, lowest: Any, highest: Any) -> Array:
    """Plain arithmetic, which any backend runs and ours recognises. Gradients pass straight through the rounding."""
    return jnp.minimum(jnp.maximum(_rounded(x * (1 / scale)), lowest), highest) * scale
