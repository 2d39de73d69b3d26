"""Arrays get in and out of the device unchanged, and share memory only where that is safe."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jax_qnn

BASE = np.arange(5 * 40 * 70).reshape(5, 40, 70)
VIEWS = {
    "dense": lambda a: a,
    "transposed": lambda a: a.transpose(2, 0, 1),
    "matrix transposed": lambda a: a[1].T,
    "strided": lambda a: a[::2, 1:, ::3],
    "rows skipped": lambda a: a[:, ::2],
    "reversed": lambda a: a[::-1, :, ::-1],
    "broadcast and read-only": lambda a: np.broadcast_to(a[0, :, :1], (3, 40, 6)),
    "column": lambda a: a[0, :, 3],
    "empty": lambda a: a[:, :0, ::-1],
    "rank 0": lambda a: a[1, 2, 3, ...],
}
NARROW_TYPES = ["int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "bfloat16"]


def aligned_floats(count):
    memory = np.zeros(count + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:count]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.float32, np.complex64, np.complex128])
def test_any_strides_round_trip(qnn, view, dtype):
    host = VIEWS[view]((BASE % 101).astype(dtype))
    with jax.enable_x64():
        np.testing.assert_array_equal(np.asarray(jax.device_put(host, qnn)), host, strict=True)


@pytest.mark.parametrize("name", NARROW_TYPES)
def test_narrow_types_round_trip_and_convert(qnn, name):
    host = np.array([[0, 1, 1], [-2 * (name[0] != "u"), 0, 1]]).astype(getattr(ml_dtypes, name)).T
    x = jax.device_put(host, qnn)
    np.testing.assert_array_equal(np.asarray(x), host, strict=True)
    np.testing.assert_array_equal(x.astype(jnp.float32), host.astype(np.float32))


def test_zero_size_and_rank_0_arrays_compute(qnn):
    empty, scalar = jax.device_put((np.ones((0, 3), np.float32), np.float32(2)), qnn)
    assert (empty * scalar).shape == (0, 3)
    assert (empty.sum() + scalar).item() == 2
    np.testing.assert_array_equal(empty.T @ empty, np.zeros((3, 3)))


def test_changing_a_numpy_array_changes_nothing_on_the_device(qnn):
    host = aligned_floats(1 << 20)
    arrays = jax.device_put(host, qnn), jax_qnn.jit(lambda x: x.reshape(2, -1))(host)
    host[:] = 1
    assert not any(np.asarray(array).any() for array in arrays)


def test_a_large_array_of_the_cpu_backend_is_shared_and_never_written(qnn, cpu):
    original = jnp.zeros(1 << 20, device=cpu)
    x = jax.device_put(original, qnn)
    assert x.unsafe_buffer_pointer() == original.unsafe_buffer_pointer()
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(x).min() == 1
    assert not original.any()


def test_numpy_sees_a_finished_result_without_a_copy(qnn):
    y = (jax.device_put(np.ones(1 << 20, np.float32), qnn) * 2).block_until_ready()
    view = np.asarray(y)
    assert view.ctypes.data == y.unsafe_buffer_pointer()
    assert not view.flags.writeable
    y.delete()
    assert (view == 2).all()


def test_arrays_move_to_and_from_the_cpu_backend(qnn, cpu):
    for size in (0, 3, 1 << 20):
        there = jax.device_put(jax.device_put(np.arange(size), cpu) + 1, qnn)
        back = jax.device_put(there * 2, cpu)
        assert (there.devices(), back.devices()) == ({qnn}, {cpu})
        np.testing.assert_array_equal(back, (np.arange(size) + 1) * 2)


@pytest.mark.parametrize("kind", ["pinned_host", "unpinned_host"])
def test_arrays_live_in_host_memory_kinds(qnn, kind):
    x = jax.device_put(np.arange(4), qnn)
    on_host = x.sharding.with_memory_kind(kind)
    moved = jax.device_put(x, on_host)
    made = jax.jit(lambda x: x + 1, out_shardings=on_host)(x)
    assert moved.sharding.memory_kind == made.sharding.memory_kind == kind
    back = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) * 2)(made)
    assert back.sharding.memory_kind == "device"
    np.testing.assert_array_equal(moved, [0, 1, 2, 3])
    np.testing.assert_array_equal(back, [2, 4, 6, 8])


def test_memory_stats_follow_an_array(qnn):
    x = jax.device_put(np.ones(1 << 20, np.float32), qnn)
    with_array = qnn.memory_stats()
    x.delete()
    assert with_array["bytes_in_use"] - qnn.memory_stats()["bytes_in_use"] >= 4 << 20
    assert with_array["peak_bytes_in_use"] >= with_array["bytes_in_use"]


class TestDonation:
    update = staticmethod(jax.jit(lambda x: x.at[3].set(7.0), donate_argnums=0))

    @pytest.mark.parametrize("size", [8, 1 << 20])
    def test_the_result_reuses_the_memory(self, qnn, size):
        x = jax.device_put(np.zeros(size, np.float32), qnn)
        address = x.unsafe_buffer_pointer()
        y = self.update(x)
        assert x.is_deleted()
        assert y.unsafe_buffer_pointer() == address
        assert y[3] == y.sum() == 7

    def test_a_donated_array_cannot_be_used(self, qnn):
        x = jax.device_put(np.zeros(8, np.float32), qnn)
        self.update(x)
        with pytest.raises((RuntimeError, ValueError), match="deleted"):
            self.update(x)

    @pytest.mark.parametrize("donated", [0, 2, (0, 2)])
    def test_a_donated_array_cannot_be_another_argument_too(self, qnn, donated):
        x, y = (jax.device_put(np.ones(8, np.float32), qnn) for _ in range(2))
        add = jax.jit(lambda a, b, c: (a + b, b + c), donate_argnums=donated)
        with pytest.raises((RuntimeError, ValueError), match="arguments 0 and 2 are the same array"):
            add(x, y, x)
        assert add(x, y, x.copy())[1].sum() == 16

    def test_views_copies_and_earlier_calls_keep_the_old_values(self, qnn):
        x = jax.device_put(np.zeros(1 << 20, np.float32), qnn)
        view, copy, earlier = np.asarray(x), jax.device_put(x, qnn, may_alias=False), x + 0
        assert self.update(x)[3] == 7
        assert view[3] == copy[3] == earlier[3] == 0

    def test_a_result_that_is_a_constant_is_not_overwritten(self, qnn):
        with jax.default_device(qnn):
            constant = jax.jit(lambda: jnp.asarray(np.arange(8, dtype=np.float32)))
            assert self.update(constant())[3] == 7
            assert constant()[3] == 3
