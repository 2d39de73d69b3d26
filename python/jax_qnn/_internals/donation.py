"""Lets `donate_argnums` reach the plugin."""

from jax_qnn._internals.backends import PLATFORM
from jax_qnn._internals.patch import Patch, private


def _apply() -> None:
    private("interpreters.mlir:_platforms_with_donation").append(PLATFORM)


PATCH = Patch("donation", "buffer donation", _apply)
