"""Runs in a process whose QNN library is snapdragon.c. test_snapdragon.py starts it."""

import gc
import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from devices.snapdragon import Device, eventually
from support.on_npu import assert_close, normal, on_cpu, weights

pytestmark = pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")

X = normal(0, 16, 64)

# The corner, the microseconds to wake, whether the clocks follow the load, and the microseconds of polling.
VOTES = {
    "burst": (0xA0, 40, False, 9999),
    "sustained_high_performance": (0x80, 100, False, 9999),
    "high_performance": (0x80, 100, False, 9999),
    "balanced": (0x70, 1000, True, 0),
    "low_balanced": (0x60, 1000, True, 0),
    "high_power_saver": (0x50, 1000, True, 0),
    "power_saver": (0x40, 1000, True, 0),
    "low_power_saver": (0x30, 1000, True, 0),
    "extreme_power_saver": (0x10, 1000, True, 0),
}


def drop_graphs():
    jax_qnn.sync()
    jax.clear_caches()
    gc.collect()


@pytest.fixture(autouse=True)
def device():
    """Each test must leave the device as it found it, without having misused it."""
    device = Device.attach()
    jax.devices("qnn")
    yield device
    device.coming_restarts = device.capacity = device.fails_allocations = device.refuses_votes = 0
    device.delay_us = device.marked_delay_us = 0
    drop_graphs()
    assert (device.misuses, device.contexts, device.handles, device.blocks) == (0, 0, 0, 0)


class Layer:
    """A dense layer on the NPU, with weights of its own."""

    def __init__(self, seed=1, width=64, **options):
        w = weights(seed, width, width)
        self.plain = lambda x: jax.nn.relu(x @ w)
        self.call = jax_qnn.jit(self.plain, **{"placement": "strict", "tune": "off", "verify": "off"} | options)

    def __call__(self, x=X):
        return self.call(x).block_until_ready()

    def check(self, device, x=X):
        jax_qnn.sync()
        launches = device.launches
        assert_close(np.asarray(self(x)), on_cpu(self.plain, x))
        assert device.launches == launches + 1


def test_the_chip_is_detected_and_becomes_the_default_device():
    assert jax.devices()[0].platform == "qnn"
    assert jax.devices()[0].device_kind == "Snapdragon X Elite SC8380XP, Hexagon v73"
    with pytest.raises(ValueError, match="from 1 to 8"):
        jax_qnn.jit(jnp.sin, vtcm_mb=9)(1.0)


@pytest.mark.parametrize("mode", VOTES)
def test_each_mode_casts_its_vote(device, mode):
    layer = Layer(power=mode)
    layer()
    assert eventually(lambda: device.vote == VOTES[mode], layer), device.vote
    assert device.latency_us == 100
    assert device.governor == (0x4 if mode == "extreme_power_saver" else 0x10)


def test_the_vote_follows_the_function_and_default_casts_none(device):
    fast, slow, neither = Layer(), Layer(power="power_saver"), Layer(power="default")
    for layer, mode in [(fast, "burst"), (slow, "power_saver"), (fast, "burst")]:
        assert eventually(lambda mode=mode: device.vote == VOTES[mode], layer)
    assert eventually(lambda: device.voters == 0, neither)
    votes = device.votes
    neither.check(device)
    time.sleep(0.05)
    assert (device.votes, device.voters) == (votes, 0)


def test_a_run_of_launches_votes_once_off_their_thread_and_withdraws_when_idle(device):
    layer = Layer()
    layer()
    assert eventually(lambda: device.voters == 0)
    assert (device.vote, device.latency_us) == ((0x30, 2000, True, 0), 0)
    votes, pauses, last = device.votes, 0, time.monotonic()
    for _ in range(100):
        layer()
        pauses, last = pauses + (time.monotonic() - last > 0.14), time.monotonic()  # on a busy machine
    assert eventually(lambda: device.voters == 0)
    assert 2 <= device.votes - votes <= 2 + 2 * pauses
    assert device.votes_beside_launches == 0


def test_a_refused_vote_is_a_warning_and_the_graph_still_runs(device):
    assert eventually(lambda: device.voters == 0)
    device.refuses_votes = True
    with pytest.warns(jax_qnn.QnnWarning, match="refused the vote"):
        Layer().check(device)
        time.sleep(0.05)
        assert eventually(lambda: device.voters == 0)
        jax_qnn.sync()


def test_chained_calls_copy_nothing(device):
    first, second = Layer(1), Layer(2)
    second(first())
    y = first(jnp.copy(jax.device_put(X)))
    written, before = device.last_output, device.snapshot()
    z = second(y)
    assert device.last_input == written == y.unsafe_buffer_pointer()
    assert device.last_output == z.unsafe_buffer_pointer()
    assert (device.launches, device.copied_bytes) == (before.launches + 1, before.copied_bytes)
    assert_close(np.asarray(z), on_cpu(lambda x: second.plain(first.plain(x)), X))


def test_a_bundles_state_and_outputs_are_not_copied(device, tmp_path):
    w = weights(1, 64, 64)
    options = {"placement": "all", "tune": "off", "frozen_argnums": (), "state_argnums": 0}
    jax_qnn.export(lambda x: jnp.tanh(x @ w), X, path=tmp_path / "m.bundle", **options)
    model = jax_qnn.load(tmp_path / "m.bundle")
    model.state["x"] = X
    model()
    before = device.snapshot()
    model()
    assert (device.launches, device.copied_bytes) == (before.launches + 1, before.copied_bytes)
    assert_close(model.state["x"], np.tanh(np.tanh(X @ w) @ w))


def test_only_small_ports_get_staging_buffers(device):
    large, small = Layer(), Layer()
    large.check(device)
    assert (device.contexts, device.staging_bytes) == (1, 0)
    small.check(device, X[:2])
    assert 0 < device.staging_bytes <= 2 * X[:2].nbytes


def test_graphs_share_a_spill_buffer_and_outlive_its_owner(device):
    def spilling(seed, rows):
        """The softmax over columns needs all of a product that is larger than VTCM."""
        w, x = weights(seed, 8, 2048), normal(0, rows, 8)
        layer = Layer()
        layer.plain = lambda x: jax.nn.softmax(x @ w, axis=0) @ w.T
        layer.call = jax_qnn.jit(layer.plain, placement="strict", tune="off", verify="off", vtcm_mb=1)
        layer.check(device, x)
        return layer, x

    owner, _ = spilling(1, 512)
    spilled = device.spill_bytes
    borrower, x = spilling(2, 512)
    assert device.spill_bytes == spilled > 0
    assert device.contexts == 2
    del owner
    assert eventually(lambda: device.spill_bytes == 0, gc.collect)
    borrower.check(device, x)
    assert device.spill_bytes == spilled
    larger = spilling(3, 2048)  # noqa: F841  (so that it stays loaded)
    assert device.spill_bytes > 2 * spilled


def test_a_steady_loop_neither_allocates_nor_registers(device):
    layer = Layer()
    for _ in range(4):
        y = layer(layer())
    before = device.snapshot()
    for _ in range(20):
        y = layer(y)
    assert (device.allocations, device.registrations) == (before.allocations, before.registrations)
    assert (device.launches, device.copied_bytes) == (before.launches + 20, before.copied_bytes)


def test_a_cache_that_is_updated_in_place_moves_into_shared_memory_and_stays(device):
    w = weights(1, 64, 64).astype(np.float16)

    def step(cache, x, position):
        cache = jax.lax.dynamic_update_slice(cache, x @ w, (position, 0))
        return cache, x @ cache.T

    step_on_npu = jax_qnn.jit(step, donate_argnums=0, placement="all", tune="off", verify="off")
    cache, want = jnp.zeros((256, 64), jnp.float16), np.zeros((256, 64), np.float16)
    for position in range(8):
        if position == 3:
            before = device.snapshot()
        x = normal(position, 1, 64).astype(np.float16)
        cache, scores = jax.block_until_ready(step_on_npu(cache, x, position))
        want, wanted_scores = on_cpu(step, want, x, position)
    assert_close((np.asarray(cache), np.asarray(scores)), (want, wanted_scores))
    assert device.launches >= before.launches + 5
    assert device.copied_bytes - before.copied_bytes < 5 * 4096  # a row and the scores, which are too small to map


def test_ten_thousand_buffers_leak_no_descriptor(device):
    def descriptors():
        return sum("stand-in" in os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))

    layer = Layer()
    layer()
    allocations, kept = device.allocations, []
    for i in range(10_000):
        kept.append(jax.device_put(X[::-1]) if i % 20 else layer.call(kept[-1] if kept else X))
        if i % 1000 == 999:
            assert 256 <= descriptors() <= 512
            layer.check(device)  # with the pool used up
            kept.clear()
    assert device.allocations - allocations > 3000
    del layer
    drop_graphs()
    assert descriptors() == 0


def test_plain_memory_serves_when_the_transport_has_none(device):
    device.fails_allocations = True
    before = device.copied_bytes
    Layer().check(device)
    assert device.copied_bytes == before + 2 * X.nbytes


def test_after_a_restart_every_graph_is_loaded_again_and_the_vote_renewed(device):
    first, second = Layer(1), Layer(2)
    y = second(first())
    want = np.array(y)
    assert eventually(lambda: device.vote == VOTES["burst"], first)
    loads, device.coming_restarts = device.loads, 1
    first.check(device)
    second.check(device, y)
    assert device.loads == loads + 2
    np.testing.assert_array_equal(y, want)
    assert eventually(lambda: device.vote == VOTES["burst"], first)


def test_a_restart_is_retried_once_and_the_next_call_works(device):
    strict, lenient = Layer(), Layer(placement="all")
    strict(), lenient()
    device.coming_restarts = 3
    with pytest.raises(jax.errors.JaxRuntimeError, match="restarted twice in a row"):
        strict()
    assert device.coming_restarts == 1
    strict.check(device)
    device.coming_restarts = 2
    with pytest.warns(jax_qnn.QnnWarning, match="ran on the host.*restarted twice"):
        assert_close(np.asarray(lenient()), on_cpu(lenient.plain, X))
        jax_qnn.sync()
    lenient.check(device)


def test_idle_graphs_make_room_and_come_back(device):
    layers = [Layer(seed) for seed in range(3)]
    layers[0]()
    device.capacity = int(2.5 * device.mapped_bytes)
    for layer in layers + layers:
        layer.check(device)
        assert device.contexts <= 2
    loads = device.loads
    layers[1].check(device)  # the one that went was the one used longest ago
    assert device.loads == loads


@pytest.mark.parametrize("what", ["load the context binary", "map an input or output"])
@pytest.mark.parametrize("placement", ["strict", "all"])
def test_what_cannot_fit_is_resource_exhausted_and_the_client_lives_on(device, what, placement):
    small, large = Layer(), Layer(width=256, placement=placement)
    x = normal(0, 512, 256)
    small()
    if what.startswith("map"):
        large(x)
    device.capacity = 400_000 if what.startswith("map") else 100_000
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"RESOURCE_EXHAUSTED.*no room.*{what}") as raised:
        kept = large(x), large(x)  # noqa: F841  (so that the second needs a new block)
    assert ("skel does not load" in str(raised.value)) == what.startswith("load")  # error 1002 has other causes
    small.check(device)
    device.capacity = 0
    large.check(device, x)


@pytest.mark.parametrize("model_is_right", [True, False])
def test_the_clock_has_the_last_word_in_tuning(device, model_is_right):
    """The first graph that is timed is the cost model's choice. The device marks it, and delays it or the others."""
    layer = Layer(width=32, tune="full")
    x = normal(0, 4 + 4 * model_is_right, 32)  # the schedule for a shape is cached
    device.marked_binary, loads = 0, device.loads
    device.delay_us, device.marked_delay_us = (30_000, 0) if model_is_right else (0, 30_000)
    assert_close(np.asarray(layer(x)), on_cpu(layer.plain, x))
    assert device.loads - loads >= 3
    assert (device.last_binary == device.marked_binary) == model_is_right


def test_a_slow_launch_keeps_small_work_on_the_host(device):
    """8 million multiply-adds repay the 0.2 ms that are assumed, but not 20 ms."""
    device.delay_us = device.marked_delay_us = 20_000
    layer = Layer(width=256, placement="auto", power="low_balanced")
    assert jax_qnn.explain(layer.call, normal(0, 128, 256)).graphs == 0
    assert jax_qnn.explain(layer.call, normal(0, 1024, 256)).graphs == 1
