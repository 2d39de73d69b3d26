"""Picks the next token. A bundle holds the same function, so the C program draws the same tokens from the same seed."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def sample(top_k: int, logits: Array, temperature: Array, top_p: Array, seed: Array, position: Array) -> Array:
    def draw() -> Array:
        best, tokens = lax.top_k(logits, min(top_k or len(logits), len(logits)))
        scaled = (best - best[0]) / temperature
        chances = jax.nn.softmax(scaled)
        is_kept = jnp.cumsum(chances) - chances < top_p
        key = jax.random.fold_in(jax.random.key(seed), position)
        return tokens[jax.random.categorical(key, jnp.where(is_kept, scaled, -jnp.inf))]

    token: Array = lax.cond(temperature > 0, draw, lambda: jnp.argmax(logits))
    return token


_jitted_sample = jax.jit(sample, static_argnums=0)


@dataclasses.dataclass(frozen=True)
class Sampler:
    temperature: float = 0.0
    """0 always takes the likeliest token."""
    top_k: int = 50
    """How many of the likeliest tokens may be drawn; 0 for all."""
    top_p: float = 1.0
    """Of those, the fewest whose chances add up to this."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, is_valid, rule in (
            ("temperature", 0 <= self.temperature < math.inf, "0 or more"),
            ("top_k", self.top_k >= 0, "0 or more"),
            ("top_p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("seed", 0 <= self.seed < 2**31, "from 0 to 2**31 - 1"),
        ):
            if not is_valid:
                raise ValueError(f"{name} must be {rule}, not {getattr(self, name)}")

    @functools.cached_property
    def settings(self) -> tuple[np.float32, np.float32, np.int32]:
        return np.float32(self.temperature), np.float32(self.top_p), np.int32(self.seed)

    def __call__(self, logits: np.ndarray, position: int) -> int:
        if not self.temperature:
            return int(logits.argmax())
        with jax.default_device(jax.devices("cpu")[0]):
            return int(_jitted_sample(self.top_k, logits, *self.settings, np.int32(position)))
