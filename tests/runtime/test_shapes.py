"""A large function that is called on many shapes."""

import jax

import jax_qnn
from support.on_npu import call, normal, weights


def test_the_fifth_shape_of_a_large_function_gets_one_warning_that_shows_how_to_pad(npu, qnn):
    def deep(w, x):
        for _ in range(64):  # one matrix, which compiles quickly and counts for each use
            x = x @ w
        return x

    f, w = jax_qnn.jit(deep, tune="off", verify="off"), jax.device_put(weights(0, 512, 512) / 2, qnn)
    calls = [call(npu, f, w, normal(0, rows, 512)) for rows in (1, 2, 3, 4, 1, 5, 6)]
    assert [(seen.launches, len(warned)) for _, seen, warned in calls] == [(1, 0)] * 5 + [(1, 1), (1, 0)]
    [warning] = calls[5][2]
    assert "test_shapes.py:" in warning and "5 shapes" in warning and "jnp.pad" in warning
