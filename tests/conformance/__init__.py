"""JAX's primitive harnesses, run on the qnn backend and compared with XLA:CPU."""
