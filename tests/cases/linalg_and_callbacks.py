"""What JAX cannot lower by itself for a platform that it does not know."""

import contextlib
import io

import jax
import jax.numpy as jnp
import numpy as np

from cases.kit import full_precision, normal, weights


@full_precision
def case_least_squares_and_solve():
    """Small, well conditioned systems (jax-ml/jax#20375)."""

    def f(a, b):
        return jnp.linalg.lstsq(a, b)[0], jnp.linalg.solve(a[:4], b[:4]), jnp.linalg.det(a[:4])

    return jax.jit(f)(normal(0, 7, 4) + 6 * np.eye(7, 4, dtype=np.float32), normal(1, 7))


@full_precision
def case_eigh_and_svd():
    """Spectra, and eigenvectors up to sign, of a matrix with well separated values (tillahoffmann/jax-mps#181)."""

    def f(a):
        values, vectors = jnp.linalg.eigh(a + a.T)
        return values, jnp.abs(vectors), jnp.linalg.svd(a, compute_uv=False)

    return jax.jit(f)(normal(0, 5, 5) / 4 + np.diag(np.float32([-4, -2, 1, 3, 5])))


@full_precision
def case_impossible_factorisations_do_not_abort():
    """An indefinite Cholesky and a singular solve give non-finite values (tillahoffmann/jax-mps#85)."""

    def f(a, b):
        solution = jax.scipy.linalg.solve_triangular(a, b, lower=True)
        return jnp.isnan(jnp.linalg.cholesky(a)).any(), jnp.isfinite(solution).all()

    return jax.jit(f)(np.float32([[1, 2], [2, 0]]), np.float32([1, 5]))


@full_precision
def case_debug_print_and_callback():
    """Debug prints and callbacks run once per call, with that call's data (tillahoffmann/jax-mps#230)."""
    seen = []

    @jax.jit
    def f(x):
        jax.debug.callback(lambda value: seen.append(np.array(value)), x * 2, ordered=True)
        jax.debug.print("largest at {}", x.argmax(), ordered=True)
        return x + 1

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        results = [f(normal(stream, 3)) for stream in range(2)]
        jax.effects_barrier()
    return results, seen, np.frombuffer(printed.getvalue().encode(), np.uint8)


def case_pure_callback_between_matmuls():
    """Python runs between two pieces of NPU work (jax-ml/jax#28786)."""

    def f(x, w):
        return jax.pure_callback(lambda h: np.sort(np.asarray(h)), jax.ShapeDtypeStruct(x.shape, x.dtype), x @ w) @ w

    return jax.jit(f)(normal(0, 64, 256), weights(1, 256, 256))
