import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.fixture
def on_host(qnn):
    """Returns the leaves of `function`'s result on the host executor, as NumPy arrays."""

    def run(function, *args, **options):
        jitted = jax.jit(function, compiler_options={"qnn_placement": "host"}, **options)
        with jax.default_device(qnn):
            leaves = jax.tree.leaves(jitted(*jax.device_put(args, qnn)))
        assert leaves
        assert all(leaf.devices() == {qnn} for leaf in leaves)
        return [np.asarray(leaf) for leaf in leaves]

    return run


@pytest.fixture
def matches_cpu(on_host, cpu):
    """Compares with the CPU backend. A float may differ by `ulps` of its result's largest magnitude."""

    def check(function, *args, ulps=0, cpu_options=None, **options):
        expected = map(
            np.asarray, jax.tree.leaves(jax.jit(function, compiler_options=cpu_options)(*jax.device_put(args, cpu)))
        )
        for ours, theirs in zip(on_host(function, *args, **options), expected, strict=True):
            if ulps and jnp.issubdtype(theirs.dtype, jnp.inexact):
                scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
                tolerance = ulps * float(jnp.finfo(theirs.dtype).eps) * scale
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)

    return check
