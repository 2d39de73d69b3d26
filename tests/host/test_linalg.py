"""Decompositions, solvers and FFTs give the CPU backend's results."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def random(shape, dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape)
    return (values + 1j * rng.normal(size=shape) if np.issubdtype(dtype, np.complexfloating) else values).astype(dtype)


@pytest.fixture
def compare(matches_cpu):
    return partial(matches_cpu, ulps=500)


def positive_definite(a):
    return a @ a.mT.conj() + jnp.eye(a.shape[-1], dtype=a.dtype)


def magnitudes(results):
    """Eigenvectors and singular vectors are defined only up to a phase."""
    return jax.tree.map(jnp.abs, results)


def triangular_solves(a):
    a = a + 4 * jnp.eye(a.shape[-1], dtype=a.dtype)
    tall = a[..., :2]
    return [
        linalg.triangular_solve(a, tall, left_side=True, lower=True),
        linalg.triangular_solve(a, tall, left_side=True, transpose_a=True, unit_diagonal=True),
        linalg.triangular_solve(a, tall.mT, transpose_a=True, conjugate_a=True),
    ]


def tridiagonal_solves(a):
    diagonals = a[..., 0].at[..., 0].set(0), a[..., 1] + 4, a[..., 2].at[..., -1].set(0)
    return [linalg.tridiagonal_solve(*diagonals, a[..., :2], perturb_singular=perturb) for perturb in (False, True)]


def reflections(a):
    packed, taus = jnp.linalg.qr(a, mode="raw")
    apply = partial(linalg.ormqr, packed.mT, taus)
    return apply(a, left=True, transpose=True), apply(a.mT, left=False)


OF_SQUARE = {
    "cholesky": lambda a: [jnp.linalg.cholesky(positive_definite(a), upper=upper) for upper in (False, True)],
    "triangular_solve": triangular_solves,
    "eigh": lambda a: magnitudes([linalg.eigh(a, lower=lower, symmetrize_input=False) for lower in (False, True)]),
    "eig": lambda a: (magnitudes(linalg.eig(a)), jnp.abs(jnp.linalg.eigvals(a))),
    "eig residual": lambda a: (lambda w, v: a @ v - v * w[..., None, :] + 1)(*jnp.linalg.eig(a)),
    "schur": lambda a: (lambda t, z: (z @ t @ z.mT.conj(), jnp.tril(t, -2)))(*linalg.schur(a)),
    "hessenberg": linalg.hessenberg,
    "tridiagonal": lambda a: [linalg.tridiagonal(a, lower=lower) for lower in (False, True)],
    "tridiagonal_solve": tridiagonal_solves,
}
OF_ANY_SHAPE = {
    "lu": linalg.lu,
    "qr": lambda a: (linalg.qr(a), linalg.qr(a, full_matrices=False), linalg.qr(a, pivoting=True)),
    "ormqr": reflections,
    "svd": lambda a: magnitudes(
        [
            linalg.svd(a, full_matrices=False),
            linalg.svd(a, compute_uv=False),
            linalg.svd(a, full_matrices=False, algorithm=linalg.SvdAlgorithm.QR),
            [u @ u.mT.conj() for u in linalg.svd(a)[::2]],
        ]
    ),
}
EVERY_ROUTINE = OF_SQUARE | OF_ANY_SHAPE


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", OF_SQUARE)
def test_batches_of_square_matrices(compare, name, dtype):
    compare(OF_SQUARE[name], random((2, 3, 5, 5), dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 19, 4), (3, 6)])
@pytest.mark.parametrize("name", OF_ANY_SHAPE)
def test_tall_and_wide_matrices(compare, name, shape, dtype):
    compare(OF_ANY_SHAPE[name], random(shape, dtype))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)])
@pytest.mark.parametrize(
    "function", [jnp.linalg.cholesky, jnp.linalg.inv, jnp.linalg.qr, jnp.linalg.eigh, jnp.linalg.eig]
)
def test_empty_input(qnn, function, shape):
    x = random(shape, np.float32)
    assert jax.tree.map(np.shape, function(jax.device_put(x, qnn))) == jax.tree.map(
        np.shape, jax.eval_shape(function, x)
    )


@pytest.mark.parametrize("function", [jnp.linalg.cholesky, jnp.linalg.inv, jnp.linalg.slogdet, linalg.lu])
def test_a_singular_matrix_spoils_only_its_own_result(compare, function):
    compare(function, np.stack([np.eye(3), np.ones((3, 3)), -np.eye(3), np.eye(3)]).astype(np.float32))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [jnp.linalg.eig, jnp.linalg.eigh, linalg.schur])
def test_eigenvalues_and_vectors_come_in_the_order_and_with_the_signs_of_the_cpu(compare, function, dtype):
    compare(function, random((3, 50, 50), dtype))


@pytest.mark.parametrize("function", [jnp.linalg.svdvals, jnp.linalg.eigvals, jnp.linalg.eigvalsh, linalg.schur])
def test_nan_gives_what_the_cpu_gives(compare, function):
    compare(function, np.stack([np.full((3, 3), np.nan), np.diag([3, 2, 1])]).astype(np.float32))


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("function", [jnp.linalg.eig, jnp.linalg.eigh, linalg.schur])
def test_the_ends_of_the_range_get_no_complaint_from_lapack(qnn, capfd, function, size):
    signs, limits = np.sign(random((size, size), np.float32)), np.finfo(np.float32)
    matrices = np.stack([signs * scale for scale in (0, limits.smallest_subnormal, limits.tiny, limits.max)])
    jax.block_until_ready(function(jax.device_put(matrices, qnn)))
    assert capfd.readouterr() == ("", "")


def test_lapack_prints_nothing_about_nan_or_infinity(run_python):
    code = """
import jax, jax.numpy as jnp, numpy as np
with jax.default_device(jax.devices("qnn")[0]):
    for bad in (np.nan, np.inf):
        a = np.arange(900, dtype=np.float32).reshape(30, 30)
        a[1, 0] = bad
        for function in (jnp.linalg.svd, jnp.linalg.eig, jnp.linalg.eigh, jax.lax.linalg.schur):
            assert not np.isfinite(function(a)[0]).all()
"""
    finished = run_python(code)
    assert finished.stdout + finished.stderr == ""


def test_a_perturbed_solve_of_a_singular_system_finds_its_null_vector(qnn):
    system = np.array([0.0, -1, -1]), np.array([1.0, 2, 1]), np.array([-1.0, -1, 0]), np.array([[1.0], [2], [4]])
    x = np.asarray(linalg.tridiagonal_solve(*jax.device_put(system, qnn), perturb_singular=True))
    np.testing.assert_allclose(x / x[0], 1)


def test_a_sparse_solve_runs_though_its_module_is_imported_after_the_plugin(compare):
    from jax.experimental.sparse.linalg import spsolve

    columns, row_starts = np.int32([0, 1, 1]), np.int32([0, 2, 3])
    compare(lambda values: spsolve(values, columns, row_starts, jnp.ones(2)), random(3, np.float64))


def test_narrow_floats_are_solved_in_float32(compare):
    compare(triangular_solves, random((4, 4), np.float16), ulps=4)


def test_approximate_top_k_is_exact(compare):
    compare(
        lambda x: (jax.lax.approx_max_k(x, 3), jax.lax.approx_min_k(x, 2, reduction_dimension=0)),
        random((5, 40), np.float32),
        ulps=0,
    )


def every_transform(x):
    return jnp.fft.fft(x), jnp.fft.ifft(x), jnp.fft.rfft(x.real), jnp.fft.irfft(x, x.shape[-1])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("length", [1, 2, 3, 6, 8, 30, 37, 49, 31 * 29, 2 * 101, 4096, 10007])
def test_fft_of_any_length(compare, length, dtype):
    compare(every_transform, random((11, length), dtype), ulps=16)


@pytest.mark.parametrize("shape", [(2, 6, 5, 7), (37, 3, 4)])
def test_fft_over_several_axes(compare, shape):
    def transforms(x):
        axes = (-3, -2, -1)
        return (
            jnp.fft.fftn(x, axes=axes),
            jnp.fft.ifft2(x),
            jnp.fft.rfftn(x.real, axes=axes),
            jnp.fft.irfftn(x, axes=axes),
        )

    compare(transforms, random(shape, np.complex128), ulps=16)
