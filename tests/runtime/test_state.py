"""A KV cache that is updated in place keeps a mirror in the NPU's form, and only its new rows are converted."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support import decoder
from support.decoder import SPELLINGS, WIDTH, random_cache
from support.on_npu import assert_close, call, check_on_npu, normal, on_cpu, weights

ROWS = 512
OPTIONS = {"tune": "off", "verify": "off"}


def copy_of(cache):
    """By way of a new array, since a view of the cache itself would keep it from being donated."""
    return jax.tree.map(lambda x: np.array(jnp.copy(x)), cache)


def bytes_in_use(qnn):
    gc.collect()
    jax_qnn.sync()
    return qnn.memory_stats()["bytes_in_use"]


class Stepper:
    def __init__(self, npu, qnn, f, cache, shape=(1, 1), tolerance=1e-2):
        self.npu, self.qnn, self.f, self.shape, self.tolerance = npu, qnn, f, shape, tolerance
        self.step = jax_qnn.jit(f, donate_argnums=2, **OPTIONS)
        self.cache = jax.device_put(cache, qnn)

    def check(self, *starts):
        """Each step gives the CPU's result, and the very bytes that it gives on a cache that has no mirror."""
        for start in np.int32(starts):
            x, before = normal(start, *self.shape, WIDTH), copy_of(self.cache)
            with self.npu.watch() as seen:
                y, self.cache = jax.block_until_ready(self.step(x, start, self.cache))
            assert seen.launches == 1
            np.testing.assert_array_equal(y, self.step(x, start, jax.device_put(before, self.qnn))[0])
            assert_close((y, copy_of(self.cache)), on_cpu(self.f, x, start, before), self.tolerance)

    def mirror_bytes(self):
        """How much more than its own bytes the cache frees."""
        held, own = bytes_in_use(self.qnn), sum(x.nbytes for x in jax.tree.leaves(self.cache))
        self.cache = None
        return held - bytes_in_use(self.qnn) - own


def elements(cache):
    return sum(x.size for x in jax.tree.leaves(cache))


@pytest.mark.parametrize(
    ("f", "dtype", "shape"),
    [
        *((f, np.float32, (1, 1)) for f in SPELLINGS),
        (decoder.with_pairs, jnp.bfloat16, (1, 3)),
        (decoder.with_pairs, np.float16, (2, 1)),
        (decoder.one_array, np.float32, (2, 2)),
    ],
)
def test_a_donated_cache_has_a_mirror_that_follows_it(npu, qnn, f, dtype, shape):
    cache = random_cache(f, ROWS, shape[0], dtype)
    stepper = Stepper(npu, qnn, f, cache, shape)
    stepper.check(0, 1, 2, 1, ROWS - shape[1])
    assert stepper.mirror_bytes() == 2 * elements(cache)


@pytest.mark.filterwarnings("ignore:In w8a16")  # of what the weights lose
def test_an_8_bit_cache_has_a_mirror_of_bytes(npu, qnn):
    cache = random_cache(decoder.with_pairs, ROWS)
    samples = [(normal(i, 1, 32, WIDTH), np.int32(32 * i), cache) for i in range(2)]
    f = jax_qnn.quantize(decoder.with_pairs, samples, "w8a16", cache_bits=8, progress=False)
    stepper = Stepper(npu, qnn, f, cache, tolerance=0.1)  # a new key may round to the next of its 256 levels
    stepper.check(0, 1, 2, 1, 64)
    assert stepper.mirror_bytes() == elements(cache)


def test_cache_bits_that_can_do_nothing_say_so():
    def dense(x):
        return x @ weights(0, 8, 8)

    with pytest.raises(ValueError, match="8 or 16, not 4"):
        jax_qnn.quantize(dense, [normal(0, 8)], cache_bits=4)
    with pytest.raises(ValueError, match="needs a scheme with integer activations"):
        jax_qnn.quantize(dense, scheme="w4", cache_bits=8)
    with pytest.warns(jax_qnn.QnnWarning, match="finds no cache"):
        jax_qnn.quantize(dense, [normal(0, 8)], cache_bits=8, progress=False)


def test_any_other_change_in_place_ends_a_mirror(npu, qnn):
    stepper = Stepper(npu, qnn, decoder.with_pairs, random_cache(decoder.with_pairs, ROWS))
    for change in (jnp.negative, lambda x: x.at[:, jnp.array([0, 2])].multiply(-3)):
        stepper.check(0, 1, 2)
        stepper.cache = jax.jit(lambda cache, f=change: jax.tree.map(f, cache), donate_argnums=0)(stepper.cache)
    stepper.check(4)


def test_a_nan_in_a_new_row_is_seen_and_does_not_outlast_that_row(npu, qnn):
    stepper = Stepper(npu, qnn, decoder.with_pairs, random_cache(decoder.with_pairs, ROWS))
    stepper.check(0, 1, 2)

    def set_row(number):
        def update(x):
            return decoder.write(x, jnp.full_like(x[:, :1], number), 1)

        stepper.cache = jax.jit(lambda cache: jax.tree.map(update, cache), donate_argnums=0)(stepper.cache)

    set_row(np.nan)
    with pytest.warns(jax_qnn.QnnWarning, match="holds NaN"):
        y, stepper.cache = stepper.step(normal(0, 1, 1, WIDTH), np.int32(3), stepper.cache)
        jax_qnn.sync()
    assert np.isnan(y).all()
    stepper.cache = jax.jit(lambda cache: jax.tree.map(jnp.nan_to_num, cache), donate_argnums=0)(stepper.cache)
    set_row(0.5)
    stepper.check(3, 4)


@pytest.mark.parametrize("f", [decoder.with_pairs, decoder.one_array])
def test_a_loop_reads_its_cache_with_no_transpose_on_the_npu(npu, f):
    def generate(x, cache, count):
        def step(i, carried):
            logits, cache = f(carried[0], i, carried[1])
            return jnp.tanh(logits[:, None, :WIDTH] / logits.std()), cache

        return lax.fori_loop(0, count, step, (x, cache))

    args = normal(0, 1, 1, WIDTH), random_cache(f, ROWS), np.int32(4)
    got, seen, warned = call(npu, jax_qnn.jit(generate, **OPTIONS), *args)
    assert (seen.launches, warned, seen.ops["Transpose"]) == (4, [], 0)
    assert_close(got, on_cpu(generate, *args), 0.1)


def test_a_cache_that_is_not_donated_enters_as_it_is(npu, tmp_path):
    """Otherwise the host would transpose all of it for each token."""
    args = normal(0, 1, 1, WIDTH), np.int32(7), random_cache(decoder.with_pairs, ROWS)
    got, seen, _ = call(npu, jax_qnn.jit(decoder.with_pairs, dump=tmp_path, **OPTIONS), *args)
    [prelude] = tmp_path.glob("*/*graph0-prelude.ir")
    assert seen.launches == 1 and "transpose" not in prelude.read_text()
    assert_close(got, on_cpu(decoder.with_pairs, *args), 1e-2)


def test_rotary_angles_from_an_einsum_stay_on_the_host(npu):
    frequencies = np.float32(1e4 ** -np.linspace(0, 1, 2048))

    def f(x, positions):
        angles = jnp.einsum("i,j->ij", positions.astype(jnp.float32), frequencies)
        return (x @ weights(1, WIDTH, 2048) * jnp.cos(angles)) @ weights(2, 2048, 64)

    check_on_npu(npu, f, normal(0, 8, WIDTH), np.arange(4000, 4008))
