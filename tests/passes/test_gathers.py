"""Resizes and pools that are written as gathers become resamples, and a lookup of a few rows sinks to its source."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.passes import normal, run_passes

IMAGE = normal(2, 3, 6, 8)


def neighbours(size, count, corners=False):
    centres = np.linspace(0, size - 1, count) if corners else (np.arange(count) + 0.5) * size / count - 0.5
    places = np.clip(centres, 0, size - 1)
    low = places.astype(np.int32)
    return low, np.minimum(low + 1, size - 1), np.float32(places - low)


def by_lerps(x, height=12, width=20, corners=False):
    top, bottom, down = neighbours(x.shape[-2], height, corners)
    left, right, across = neighbours(x.shape[-1], width, corners)
    rows = [x[..., row[:, None], left] for row in (top, bottom)]
    rows = [a + (x[..., row[:, None], right] - a) * across for a, row in zip(rows, (top, bottom), strict=True)]
    return rows[0] + (rows[1] - rows[0]) * down[:, None]


def by_corners(x):
    (top, bottom, down), (left, right, across) = neighbours(6, 4), neighbours(8, 5)

    def line(row, weight):
        near, far = x[..., row[:, None], left], x[..., row[:, None], right]
        return near * np.outer(weight, 1 - across) + far * np.outer(weight, across)

    return line(top, 1 - down) + line(bottom, down)


def adaptive_pool(x):
    def windows(size, count):
        starts, ends = np.arange(count) * size // count, -(-(np.arange(count) + 1) * size // count)
        places = starts[:, None] + np.arange((ends - starts).max())
        return np.minimum(places, size - 1), places >= ends[:, None], np.float32(ends - starts)

    (rows, past_rows, heights), (columns, past_columns, widths) = windows(6, 4), windows(8, 3)
    x = jnp.where(past_columns, 0, jnp.where(past_rows[:, :, None, None], 0, x[..., rows[:, :, None, None], columns]))
    return x.sum((3, 5)) / np.outer(heights, widths)


@pytest.mark.parametrize("f", [by_lerps, lambda x: by_lerps(x, corners=True), by_corners, adaptive_pool])
def test_weighted_gathers_become_a_resample_for_each_axis(f):
    outcome = run_passes(f, IMAGE)
    outcome.assert_close()
    assert outcome.work == {"resample": 2}


def test_weights_that_no_two_matrices_give_stay_as_they_are():
    rows, columns, shares = np.arange(5)[:, None], np.arange(7), np.abs(normal(5, 7)) / 4
    outcome = run_passes(lambda x: x[..., rows, columns] * shares + x[..., rows, columns + 1] * (1 - shares), IMAGE)
    outcome.assert_close()
    assert "resample" not in outcome.work


def test_a_nearest_resize_becomes_a_repeat():
    outcome = run_passes(lambda x: x[..., np.arange(12)[:, None] // 2, np.arange(16) // 2], IMAGE)
    outcome.assert_exact()
    assert outcome.work == {}


@pytest.mark.parametrize(("height", "width", "resamples"), [(1, 1, 0), (1, 4, 1), (2, 2, 2)])
@pytest.mark.parametrize("corners", [False, True])
def test_lerps_from_a_pooled_image_leave_no_gather(height, width, resamples, corners):
    outcome = run_passes(lambda x: by_lerps(x, corners=corners), normal(2, 3, height, width))
    outcome.assert_close()
    assert outcome.work == ({"resample": resamples} if resamples else {})


def test_a_gather_of_every_element_in_order_is_nothing():
    for columns, work in (np.arange(8), {}), (np.roll(np.arange(8), 1), {"gather": 1}):
        outcome = run_passes(lambda x, columns=columns: x[np.arange(6)[:, None], columns], normal(6, 8))
        outcome.assert_exact()
        assert outcome.work == work


def test_a_resize_from_one_pixel_becomes_a_repeat():
    for shape in (2, 3, 5, 5), (2, 3, 5, 1):
        outcome = run_passes(lambda x, shape=shape: jax.image.resize(x, shape, "bilinear"), normal(2, 3, 1, 1))
        outcome.assert_close()
        assert outcome.work == {}


@pytest.mark.parametrize(
    "pick",
    [
        lambda y, i: y[jnp.arange(1), i],
        lambda y, i: jnp.take(y, i, 1),
        lambda y, i: y[:, i[0]],
        lambda y, i: lax.dynamic_slice_in_dim(y, i[0], 1, 1),
    ],
)
@pytest.mark.parametrize("position", [3, -2, 40])
def test_only_the_row_at_a_position_goes_through_the_last_layer(pick, position):
    def f(x, i):
        return pick(jax.nn.gelu(jax.nn.standardize(x) @ normal(8, 16) + normal(16)), i)

    outcome = run_passes(f, normal(1, 12, 8), np.int32([position]))
    outcome.assert_close()
    assert "float32[1,1,16]" in outcome.lines("dot_general")[0]


def test_a_resize_to_the_same_size_is_nothing():
    outcome = run_passes(lambda x: by_lerps(x, 6, 8), IMAGE)
    outcome.assert_exact()
    assert outcome.work == {}
