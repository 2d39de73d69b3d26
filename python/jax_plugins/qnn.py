"""JAX calls `initialize` here when it first needs a backend."""

from jax_qnn._plugin import initialize

__all__ = ["initialize"]
