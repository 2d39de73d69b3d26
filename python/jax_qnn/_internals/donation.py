"""Lets `donate_argnums` reach the plugin."""

from jax._src.interpreters import mlir

from jax_qnn._internals.backends import PLATFORM


def install() -> None:
    mlir._platforms_with_donation.append(PLATFORM)
