"""Decide whether a result matches the CPU backend's."""

import jax
import jax.numpy as jnp
import numpy as np

# The error allowed, in units of the type's epsilon, by the width of the type. In 16 bits and fewer, XLA:CPU sometimes
# keeps float32 between two ops where we round.
LAST_BITS = {64: 64, 32: 32, 16: 2, 8: 1}
NPU_TOLERANCE = 1e-2  # a few roundings to float16, of the result's largest magnitude


def as_numpy(result):
    """Return the leaves of a result as NumPy arrays, with random keys as their bits."""

    def leaf(x):
        is_key = isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(x) if is_key else x)

    return [leaf(x) for x in jax.tree.leaves(result)]


def _adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def _svd_invariants(results):
    if len(results) == 1:
        return results
    s, u, vh = results
    product = (u[..., : s.shape[-1]] * s[..., None, :]) @ vh[..., : s.shape[-1], :]
    return [s, product, _adjoint(u) @ u, vh @ _adjoint(vh)]


def _eig_invariants(results):
    values, *vectors = results
    return [values, *(v[..., :, None, :] * np.conj(v[..., None, :, :]) for v in vectors)]


# Singular vectors and eigenvectors are defined only up to a phase, so these compare what does not depend on it.
INVARIANTS = {"svd": _svd_invariants, "eig": _eig_invariants}


def difference(got, want, *, sums=False, on_npu=False):
    """Describe the first difference between two lists of arrays, or return None.

    Integers must be equal, as must the places of NaNs and infinities. A float may differ in its last bits. If the op
    `sums` terms, whose order is free, those are the last bits of the result's largest magnitude.
    """
    if [(x.dtype, x.shape) for x in got] != [(x.dtype, x.shape) for x in want]:
        return f"types {[(x.dtype, x.shape) for x in got]}, expected {[(x.dtype, x.shape) for x in want]}"
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        wrong = _wrong_floats(a, b, sums, on_npu) if jnp.issubdtype(b.dtype, jnp.inexact) else a != b
        if np.any(wrong):
            at = tuple(int(i) for i in np.argwhere(wrong)[0])
            return f"result {index} differs in {np.sum(wrong)} of {b.size}: {a[at]!s} at {at}, expected {b[at]!s}"
    return None


def _wrong_floats(a, b, sums, on_npu):
    info = jnp.finfo(b.dtype)
    tolerance = LAST_BITS[max(info.bits, 8)] * float(info.eps)
    wide = np.complex128 if jnp.issubdtype(b.dtype, jnp.complexfloating) else np.float64
    with np.errstate(all="ignore"):
        a, b = a.astype(wide), b.astype(wide)
        scale = np.abs(b)
        if sums or on_npu:
            scale = np.max(scale, initial=0, where=np.isfinite(scale))
        if on_npu:
            tolerance = max(tolerance, NPU_TOLERANCE)
        close = np.isfinite(b) & (np.abs(a - b) <= tolerance * scale + float(info.tiny))
        return ~(close | (a == b) | (np.isnan(a) & np.isnan(b)))
