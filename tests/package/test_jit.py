"""jax_qnn.jit and jax_qnn.explain."""

import inspect
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")

X = np.linspace(-1, 1, 8 * 16, dtype=np.float32).reshape(8, 16)
W = np.linspace(-1, 1, 16 * 16, dtype=np.float32).reshape(16, 16) / 4


def dense(x, w):
    return jnp.tanh(x @ w)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-2 * np.abs(expected).max())


def test_arguments_from_anywhere_end_up_on_the_device(qnn, cpu):
    for x in (X, jnp.asarray(X), jax.device_put(X, cpu), jax.device_put(X, qnn)):
        assert jax_qnn.jit(dense)(x, W).devices() == {qnn}
    assert jax_qnn.jit(lambda: jnp.arange(3))().devices() == {qnn}


def test_it_takes_the_keywords_of_jax_jit_and_works_as_a_decorator(qnn):
    @jax_qnn.jit(static_argnames="times", donate_argnums=0, backend="qnn", placement="host")
    def repeat(x, times):
        """Adds x to itself."""
        return sum([x] * times)

    x = jax.device_put(X, qnn)
    np.testing.assert_array_equal(repeat(x, times=2), 2 * X)
    assert x.is_deleted()
    assert (repeat.__name__, repeat.__doc__) == ("repeat", "Adds x to itself.")
    assert repeat.eval_shape(X, 2).shape == X.shape


def test_keywords_come_before_compiler_options_and_those_before_the_environment(npu, monkeypatch):
    def launches(**options):
        with npu.watch() as seen:
            jax_qnn.jit(lambda x, w: dense(x, w), **options)(X, W).block_until_ready()
        return seen.launches

    monkeypatch.setenv("JAX_QNN_PLACEMENT", " All ")
    assert launches() == 1
    assert launches(compiler_options={"qnn_placement": "host"}) == 0
    assert launches(compiler_options={"qnn_placement": "host"}, placement="all") == 1


@pytest.mark.parametrize(
    "transform",
    [lambda f: jax.grad(lambda x, w: f(x, w).sum(), 1), lambda f: jax.vmap(f, (0, None))],
    ids=["grad", "vmap"],
)
def test_its_options_hold_under_a_transformation(npu, transform):
    with npu.watch() as seen:
        assert_close(transform(jax_qnn.jit(dense, frozen_argnums=1, placement="all"))(X, W), transform(dense)(X, W))
    assert seen.launches >= 1


def test_it_takes_an_outer_jit_to_the_device(qnn):
    inner = jax_qnn.jit(dense, frozen_argnums=1, tune="off")
    y = jax.jit(lambda x: inner(x, W) + 1)(X)
    assert y.devices() == {qnn}
    assert_close(y, dense(X, W) + 1)


def test_frozen_argnums_follows_pytrees_past_static_unused_and_named_arguments():
    def model(unused, mode, params, x, other):
        jax.debug.callback(lambda: None, ordered=True)  # adds a token to the arguments
        return x @ params["a"] @ params["b"] @ other

    params = {"a": W, "b": W.T}
    options = {"static_argnums": 1, "placement": "all"}
    report = jax_qnn.explain(model, (X, X), "eval", params, X, W, frozen_argnums=2, **options)
    assert report.frozen == ["params['a']", "params['b']"]
    assert jax_qnn.explain(model, (X, X), "eval", params, X, W, frozen_argnums=-1, **options).frozen == ["other"]
    assert jax_qnn.explain(model, (X, X), "eval", params, X, W, frozen_argnums=(), **options).frozen == []
    y = jax_qnn.jit(model, frozen_argnums=2, **options)(None, "eval", x=X, other=W, params=params)
    assert_close(y, X @ W @ W.T @ W)
    with pytest.raises(ValueError, match="frozen_argnums has 2"):
        jax_qnn.jit(dense, frozen_argnums=2)(X, W)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax_qnn.jit], ids=["plain", "jax.jit", "jax_qnn.jit"])
def test_explain_says_what_runs_where(wrap):
    weights = jnp.asarray(np.tile(W, (1, 4)))
    line = inspect.currentframe().f_lineno + 1
    report = jax_qnn.explain(wrap(lambda x: jnp.sort(x @ weights)), X, placement="all")
    assert (report.graphs, report.soc, report.spill_bytes) == (1, "SA8255", 0)
    assert report.cycles > 0
    [sort] = [layer for layer in report.host_ops if layer.op == "sort"]
    assert sort.source == f"{__file__}:{line}"
    assert sort.reason
    assert f"{report.cycles:,} cycles: an estimate by Qualcomm's cost model of SA8255" in str(report)
    assert jax_qnn.Report.from_json(report.to_json()) == report
    assert len(json.loads(report.to_json())["graphs"]) == 1


def test_explain_keeps_the_keywords_of_a_jitted_function_and_has_no_effects(qnn):
    calls = []

    def f(x, times):
        jax.debug.callback(calls.append, x)
        return sum([x @ W] * times)

    x = jax.device_put(X, qnn)
    jitted = jax.jit(f, static_argnums=1, donate_argnums=0, compiler_options={"qnn_placement": "all"})
    assert jax_qnn.explain(jitted, x, 2).graphs == 1
    assert jax_qnn.explain(jitted, x, 2, placement="host").cycles is None
    assert not calls
    assert not x.is_deleted()
    assert_close(jitted(x, 2), 2 * X @ W)
    assert len(calls) == 1


def test_explain_passes_on_errors_and_leaves_later_calls_alone():
    with pytest.raises(TypeError, match="dot_general"):
        jax_qnn.explain(dense, X, X)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_jit\.py:\d+.*strict"):
        jax_qnn.explain(jnp.sort, X, placement="strict")
    assert_close(jax_qnn.jit(dense)(X, W), dense(X, W))


def test_a_warning_arrives_with_the_result_of_its_call():
    f = jax_qnn.jit(lambda x, w: dense(x, w), placement="all")
    with pytest.warns(jax_qnn.QnnWarning):
        assert np.isnan(f(X * np.nan, W)).all()


@pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")
def test_sync_raises_a_warning_that_a_filter_makes_an_error():
    jax_qnn.jit(lambda x, w: dense(x, w), placement="all")(X * np.nan, W)
    with pytest.raises(jax_qnn.QnnWarning):
        jax_qnn.sync()
