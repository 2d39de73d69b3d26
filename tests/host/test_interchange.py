"""JAX's ways of handing arrays to other libraries, and of laying them out."""

import jax
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout, with_layout_constraint

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_dlpack_exports_an_array_that_outlives_its_donation(qnn):
    x = jax.device_put(X, qnn) + 1
    assert x.__dlpack_device__() == X.__dlpack_device__()
    exported = np.from_dlpack(x)
    jax.jit(lambda x: x * 0, donate_argnums=0)(x).block_until_ready()
    np.testing.assert_array_equal(exported, X + 1)


def test_another_layout_gives_the_same_values_in_row_major_order(qnn):
    x = jax.device_put(X, qnn)
    by_columns = Layout((1, 0))
    for result in (
        jax.device_put(x, Format(by_columns, x.sharding)),
        jax.jit(lambda x: x * 1, out_shardings=Format(by_columns, x.sharding))(x),
        jax.jit(lambda x: x * 1, in_shardings=Format(by_columns, x.sharding))(X),
        jax.jit(lambda x: with_layout_constraint(x * 1, by_columns))(x),
    ):
        np.testing.assert_array_equal(result, X)
        assert result.format.layout.major_to_minor == (0, 1)


@pytest.mark.parametrize("layout", [None, Layout.AUTO, Layout((0, 1))], ids=["default", "auto", "row-major"])
def test_an_executable_that_follows_its_layouts_tells_them(qnn, layout):
    wanted = Format(layout, jax.device_put(X, qnn).sharding)
    f = jax.jit(lambda x: x * 2, in_shardings=wanted, out_shardings=wanted)
    compiled = f.lower(jax.ShapeDtypeStruct(X.shape, X.dtype)).compile()
    ((takes,), _), gives = compiled.input_formats, compiled.output_formats
    assert takes.layout.major_to_minor == gives.layout.major_to_minor == (0, 1)
