"""Programs on the device call back into Python."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, io_callback

import jax_qnn


@pytest.fixture
def x(qnn):
    return jax.device_put(np.arange(3, dtype=np.float32), qnn)


def test_debug_print_prints(x, capsys):
    jax.jit(lambda x: jax.debug.print("twice {}", x * 2))(x)
    jax.effects_barrier()
    assert capsys.readouterr().out == "twice [0. 2. 4.]\n"


def test_ordered_callbacks_run_in_order_through_loops_and_calls(x):
    seen = []

    @jax.jit
    def f(x):
        jax.debug.callback(lambda: seen.append("start"), ordered=True)
        jax.lax.scan(lambda _, v: (None, io_callback(lambda v: seen.append(int(v)), None, v, ordered=True)), None, x)
        jax.lax.cond(x[0] > 0, lambda: jax.debug.callback(lambda: seen.append("then"), ordered=True), lambda: None)

    f(x), f(x + 10)
    jax.effects_barrier()
    assert seen == ["start", 0, 1, 2, "start", 10, 11, 12, "then"]


def test_an_unordered_callback_runs_once_a_call_even_unused(x):
    seen = []
    f = jax.jit(lambda x: [io_callback(lambda v: seen.append(v) or v, x, x) for _ in range(2)] and x)
    f(x), f(x)
    assert len(seen) == 4


@pytest.mark.parametrize("dtype", [jnp.bool_, jnp.int4, jnp.bfloat16, jnp.float32, jnp.complex64])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_pure_callback_passes_any_type_both_ways(qnn, dtype, shape):
    host = (np.arange(np.prod(shape, dtype=int)).reshape(shape) - 2).astype(dtype)
    result_type = jax.ShapeDtypeStruct(shape[::-1], dtype)
    y = jax_qnn.jit(lambda x: jax.pure_callback(lambda a: np.asarray(a).T, result_type, x))(host)
    assert y.devices() == {qnn}
    np.testing.assert_array_equal(np.asarray(y), host.T, strict=True)


def test_a_callback_may_keep_its_arguments(x):
    kept = []
    jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, v: jax.debug.callback(kept.append, v) or v + 1, x))(x)
    assert [float(v[0]) for v in kept] == [0, 1, 2]


def test_an_exception_reaches_the_caller_and_the_device_goes_on(x):
    def refuse(_):
        raise KeyError("no such row")

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_callbacks\.py:\d+.*KeyError: 'no such row'"):
        jax.jit(lambda x: jax.pure_callback(refuse, x, x) + 1)(x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="Incorrect output shape"):
        jax.jit(lambda x: jax.pure_callback(lambda a: a[:1], x, x))(x)
    assert x.sum() == 3


def test_a_callback_may_wait_for_other_work_on_the_device(qnn, x):
    def on_device(a):
        queued = jax_qnn.jit(lambda a: jax.lax.fori_loop(0, 5, lambda _, v: v + 1, a))(a)
        return jax_qnn.jit(lambda a: jax.pure_callback(np.negative, a, a))(queued)

    np.testing.assert_array_equal(jax.jit(lambda x: jax.pure_callback(on_device, x, x))(x), [-5, -6, -7])


def test_checkify_reports_errors(x):
    def f(x):
        checkify.check(x.min() > 0, "smallest is {}", x.min())
        return jnp.log(x)

    error, _ = jax.jit(checkify.checkify(f))(x)
    assert "smallest is 0" in error.get()
    error, _ = jax.jit(checkify.checkify(lambda x: x / x, errors=checkify.float_checks))(x)
    assert "division by zero" in error.get()


def test_a_check_outside_checkify_raises_where_jax_allows_that(x):
    with jax._src.config.xla_runtime_errors(True), pytest.raises(jax.errors.JaxRuntimeError, match="not positive"):
        jax.jit(lambda x: checkify.check(x[0] > 0, "not positive"))(x)


def test_a_callback_lives_as_long_as_its_executable(x):
    def double(a):
        return a * 2

    alive = weakref.ref(double)
    compiled = jax.jit(lambda x, f=double: jax.pure_callback(f, x, x)).lower(x).compile()
    del double
    jax.clear_caches()
    gc.collect()
    np.testing.assert_array_equal(compiled(x), [0, 2, 4])
    del compiled
    jax.clear_caches()
    gc.collect()
    assert alive() is None
