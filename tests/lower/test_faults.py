"""Chains of layers that QAIRT 2.51 gets wrong when they are lowered in the plain way. docs/faults.md lists them."""

from functools import partial

import jax
import pytest

from differential.chains import failure_of
from differential.layers import attention, chained, conv, dense, pad, plain, pool, resize, transposed_conv
from support.on_npu import check_on_npu, normal

CHAINS = {
    "long padding": ((1, 16, 32), partial(conv, window=(7,))),
    "long dilation": ((1, 48, 32), partial(conv, window=(3,), dilation=8)),
    "a repeated sequence": ((1, 20, 32), partial(conv, window=(3,)), partial(resize, factor=2, method="nearest")),
    "uneven padding, then even": ((1, 64, 32), partial(conv, window=(4,)), partial(conv, window=(3,))),
    "a causal column": (
        (1, 14, 1, 16),
        partial(conv, window=(9, 9), padding="causal"),
        partial(plain, name="mix tokens"),
    ),
    "a flipped column": ((1, 8, 1, 16), partial(conv, window=(3, 3)), partial(plain, name="flip")),
    "attention over a column": (
        (1, 16, 1, 16),
        partial(conv, window=(3, 3)),
        partial(attention, heads=1, is_causal=True),
    ),
    "a tall window on few channels": ((1, 16, 4, 3), partial(conv, window=(9, 1))),
    "a large window on few channels": ((1, 7, 33, 2), partial(conv, window=(9, 9), stride=2)),
    "a window of the image's height": ((1, 7, 16, 3), partial(conv, window=(7, 7), stride=2, padding="VALID")),
    "skipped rows": ((2, 8, 7, 40), partial(plain, name="skip")),
    "skipped columns": ((1, 8, 8, 40), partial(plain, name="skip from 1")),
    "a depthwise stride": ((1, 8, 8, 40), partial(conv, window=(3, 3), stride=4, groups=0)),
    "a long stride": ((1, 3, 6, 24), partial(conv, window=(3, 3), stride=4, padding="causal")),
    "a long depthwise window": ((2, 28, 40, 40), partial(conv, window=(9, 9), stride=2, groups=0)),
    "a dilated depthwise window": ((1, 20, 8), partial(conv, window=(9,), dilation=2, groups=0)),
    "a cropped input": ((1, 8, 16, 40), partial(plain, name="crop"), partial(conv, window=(3, 1))),
    "a shifted input": ((1, 16, 16, 40), partial(plain, name="shift"), partial(conv, window=(3, 3), padding="VALID")),
    "joined crops": (
        (1, 16, 16, 40),
        partial(plain, name="crop"),
        partial(plain, name="join channels"),
        partial(pool, size=3, stride=1, padding="VALID"),
    ),
    "padded averages": ((2, 13, 14, 8), partial(pool, size=2, stride=2, padding="both")),
    "averages with gaps": ((2, 13, 14, 8), partial(pool, size=3, stride=4, padding="both")),
    "padded maxima": ((1, 12, 12, 32), partial(pool, size=2, stride=2, padding="both", averages=False)),
    "long averages": ((1, 32, 32, 32), partial(pool, size=9, stride=2)),
    "long averages that touch": ((1, 32, 32, 32), partial(pool, size=12, stride=12, padding="VALID")),
    "long maxima": ((1, 32, 32, 32), partial(pool, size=8, stride=2, averages=False)),
    "averages of one channel": ((3, 100, 1), partial(pool, size=4, stride=4, padding="both")),
    "a window that is most of its axis": ((1, 8, 16), partial(pool, size=5, stride=8, averages=False)),
    "an even maximum": ((2, 4, 13, 40), partial(pool, size=4, stride=2, averages=False)),
    "one tap on few channels": ((1, 50, 3), partial(conv, window=(1,))),
    "a sliced sequence": (
        (2, 24, 64),
        partial(conv, window=(3,), channels=8, padding="VALID"),
        partial(plain, name="skip"),
        partial(plain, name="shift"),
    ),
    "a pooled row": ((1, 1, 28, 64), partial(pool, size=3, stride=2)),
    "two pads": ((1, 16, 8, 8), partial(pad, amount=1), partial(pad, amount=4)),
    "a pad and a pool": ((1, 4, 4, 8), partial(pad, amount=2), partial(pool, size=3, stride=1)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_right(npu, name):
    shape, *layers = CHAINS[name]
    check_on_npu(npu, chained(layers), normal(0, *shape), placement="all")


QUANTIZED_CHAINS = {
    "one output channel": ((1, 16, 16, 8), partial(conv, window=(3, 3), channels=1)),
    "a depthwise convolution of colours": ((1, 7, 13, 3), partial(conv, window=(2, 2), stride=2, groups=0)),
    "a shifted input": (
        (1, 16, 16, 16),
        partial(plain, name="shift"),
        partial(transposed_conv, size=4, channels=8, stride=2, padding="SAME"),
    ),
    "even averages": ((1, 32, 32, 32), partial(pool, size=4, stride=4)),
    "padded averages": ((1, 13, 13, 32), partial(pool, size=3, stride=3)),
    "long maxima": ((1, 32, 32, 32), partial(pool, size=8, stride=8, averages=False)),
}


@pytest.mark.parametrize("name", QUANTIZED_CHAINS)
def test_a_quantized_chain_is_right(npu, name):
    shape, *layers = QUANTIZED_CHAINS[name]
    with npu.watch() as seen:
        assert failure_of(npu, layers, shape, "w8a8") is None
    assert seen.launches == 1


@pytest.mark.parametrize("shape", [(1, 64), (64, 64), (300, 64), (1, 16, 16, 32)])
@pytest.mark.parametrize("between", [lambda y: y, lambda y: y / 2 + 0.01, lambda y: y[..., :16]])
def test_tanh_of_a_small_product_keeps_its_digits(npu, shape, between):
    product = partial(conv, window=(3, 3)) if len(shape) == 4 else partial(dense, channels=128)
    check_on_npu(npu, lambda x: jax.numpy.tanh(between(product(x) / 20)), normal(0, *shape), placement="all")


@pytest.mark.parametrize("shape", [(2, 14, 2), (3, 20, 3), (2, 72, 5), (2, 3, 14, 3)])
def test_each_narrow_sequence_is_scaled_by_its_own_factors(npu, shape):
    def f(x):
        y = pool(x, size=3, stride=1, padding="VALID", averages=False)
        return y * y.mean(range(1, y.ndim - 1), keepdims=True)

    check_on_npu(npu, f, normal(0, *shape), placement="all")


def test_a_transposed_convolution_writes_the_rows_that_no_window_read(npu):
    f = jax.grad(lambda x: jax.numpy.tanh(conv(x, (3, 3), 64, stride=3, padding="VALID")).sum())
    for _ in range(2):
        check_on_npu(npu, f, normal(0, 1, 16, 4, 32), placement="all")
        check_on_npu(npu, lambda x: conv(x, (3, 3), 64) * 50, normal(0, 1, 64, 64, 32))  # leaves numbers behind
