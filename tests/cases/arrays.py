"""Transfers, constants, shapes and placement."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cases.kit import current_device, full_precision, integers, normal


@full_precision
def case_strided_host_arrays():
    """Transposed and stepped numpy views arrive in logical order (tillahoffmann/jax-mps#97)."""
    x = normal(0, 4, 6, 5)
    return [(jax.device_put(view), jax.jit(jnp.negative)(view)) for view in (x.T, x[:, ::2], x[1:, :, 3])]


@full_precision
def case_zero_size_arrays():
    """Empty operands give empty results or the identity of the reduction (tillahoffmann/jax-mps#86)."""

    def f(a, b):
        return a @ b, a.T @ a, a.max(axis=0, initial=1.0), a.sum(), jnp.concatenate([a, b.T])

    return jax.jit(f)(normal(0, 0, 3), normal(1, 3, 2))


@full_precision
def case_boolean_constants():
    """Mixed and all-true boolean constants are decoded as 0 and 1 (tillahoffmann/jax-mps#104)."""

    def f(x):
        return jnp.where(np.tri(77, dtype=bool), x, 0), jnp.asarray(np.ones(11, bool)).cumsum()

    return jax.jit(f)(normal(0, 77, 77))


@full_precision
def case_float64_constant_narrowed():
    """A float64 constant is converted to float32, not reinterpreted (tillahoffmann/jax-mps#231)."""
    with jax.enable_x64(True):
        return jax.jit(lambda x: x / jnp.asarray(np.array([np.pi, np.e, 0.1])).astype(jnp.float32))(normal(0, 3))


@full_precision
def case_broadcast_into_a_cube():
    """With all sizes equal, only the dimension list says where an operand goes (jax-ml/jax#16420)."""
    f = jax.jit(lambda v: [lax.broadcast_in_dim(v, (3, 3, 3), (axis,)) for axis in range(3)])
    return f(integers(0, 0, 1000, 3))


@full_precision
def case_reversed_array_times_scalar():
    """A reversed array keeps its values when a scalar multiplies it (tillahoffmann/jax-mps#232)."""

    def f(x):
        return jnp.flip(x) * 1.5, 2 - x[:, ::-1]

    x = jnp.asarray(normal(0, 5, 37))
    return f(x), jax.jit(f)(x)


@full_precision
def case_tiny_matmul_keeps_float32():
    """A product too small to gain from the NPU loses no accuracy to it (tenstorrent/tt-xla#2480)."""
    return jnp.matmul(normal(0, 2, 2), normal(1, 2, 2))


@full_precision
def case_sharding_constraint_on_one_device():
    """A sharding constraint over a mesh of one device changes nothing (jax-ml/jax#16287)."""
    rows = NamedSharding(Mesh(np.array([current_device()]), ("rows",)), PartitionSpec("rows"))
    return jax.jit(lambda x: lax.with_sharding_constraint(x * 3, rows) + 1)(jax.device_put(normal(0, 8, 3), rows))
