"""A sample of JAX's own harnesses gives the same bits from a bundle, through the library, as from the plugin."""

import re
import zlib

import jax
import numpy as np
import pytest

import jax_qnn
from conformance.cases import select

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def bits(array):
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return array.dtype, array.shape, array.tobytes()


def through_both(harness, path, placement):
    """Their outputs and the library's launches; None for a harness that the plugin does not run."""
    try:
        arguments = harness.dyn_args_maker(np.random.RandomState(zlib.crc32(harness.fullname.encode())))
        leaves, tree = jax.tree.flatten(arguments)
        f = jax_qnn.jit(lambda *leaves: harness.dyn_fun(*tree.unflatten(leaves)), (), placement=placement, tune="off")
        f(*leaves)  # which may move an op to the host, as the export's first run would
        wanted = [bits(leaf) for leaf in jax.tree.leaves(f(*leaves))]
    except Exception:
        return None
    (function,) = jax_qnn.export(f, *leaves, path=path)["functions"]
    model = jax_qnn.load(path)
    got = model(*(leaves[int(re.search(r"\d+", port["argument"])[0])] for port in function["inputs"]))
    return [bits(array) for array in got], wanted, model.last_run.launches


@pytest.mark.parametrize(("placement", "one_in", "least", "least_on_npu"), [("host", 20, 300, 0), ("all", 60, 150, 40)])
def test_the_library_gives_what_the_plugin_gives(tmp_path, placement, one_in, least, least_on_npu):
    different, compared, on_npu = [], 0, 0
    for harness in select("", one_in):
        path = tmp_path / "harness.bundle"
        if harness.filter("cpu") and (outcome := through_both(harness, path, placement)):
            got, wanted, launches = outcome
            compared, on_npu = compared + 1, on_npu + (launches > 0)
            if got != wanted:
                different.append(harness.fullname)
    print(f"placement={placement}: {compared} harnesses compared, {on_npu} of them with launches")
    assert not different
    assert compared >= least and on_npu >= least_on_npu
