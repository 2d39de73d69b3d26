"""Chains of layers that QAIRT 2.51 gets wrong when they are lowered in the plain way. docs/numerics.md lists them."""

from functools import partial

import pytest

from differential.layers import chained, conv, pad, plain, pool, resize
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
    "a tall window on few channels": ((1, 16, 4, 3), partial(conv, window=(9, 1))),
    "a large window on few channels": ((1, 7, 33, 2), partial(conv, window=(9, 9), stride=2)),
    "a window of the image's height": ((1, 7, 16, 3), partial(conv, window=(7, 7), stride=2, padding="VALID")),
    "skipped rows": ((2, 8, 7, 40), partial(plain, name="skip")),
    "skipped columns": ((1, 8, 8, 40), partial(plain, name="skip from 1")),
    "a depthwise stride": ((1, 8, 8, 40), partial(conv, window=(3, 3), stride=4, groups=0)),
    "a long stride": ((1, 3, 6, 24), partial(conv, window=(3, 3), stride=4, padding="causal")),
    "a long depthwise window": ((2, 28, 40, 40), partial(conv, window=(9, 9), stride=2, groups=0)),
    "a dilated depthwise window": ((1, 20, 8), partial(conv, window=(9,), dilation=2, groups=0)),
    "a pooled row": ((1, 1, 28, 64), partial(pool, size=3, stride=2)),
    "two pads": ((1, 16, 8, 8), partial(pad, amount=1), partial(pad, amount=4)),
    "a pad and a pool": ((1, 4, 4, 8), partial(pad, amount=2), partial(pool, size=3, stride=1)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_right(npu, name):
    shape, *layers = CHAINS[name]
    check_on_npu(npu, chained(layers), normal(0, *shape), placement="all")
