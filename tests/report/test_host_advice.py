"""Each reason for an op to be on the host gets its own advice. The reasons come from the plugin, by real programs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from jax_qnn._report import host_advice
from support.on_npu import call, normal, weights

X, W = normal(0, 64, 256), weights(1, 256, 256)
ROWS = np.arange(64, dtype=np.int32)[::-1]
ALL = {"placement": "all"}
LEAVE_IT = "Nothing, unless profile shows it as slow."
RESCALE = "between 6e-5 and 65504"


def pool(x, initial, op, window, **keywords):
    return lax.reduce_window(x, initial, op, window, (1,) * x.ndim, "VALID", **keywords)


def four_axis_convolution(x):
    layout = lax.ConvDimensionNumbers(*[tuple(range(6))] * 3)
    return lax.conv_general_dilated(
        x.reshape(1, 4, 8, 8, 8, 8), normal(2, 4, 4, 2, 2, 2, 2), (1,) * 4, "VALID", dimension_numbers=layout
    )


def passes_data_by(x):
    joined = jnp.concatenate([x @ W, x])
    return joined, joined @ W


# A function of X, its options, words of the reason, and words of the advice.
PLANNED = {
    "placement=host": (lambda x: x @ W, {"placement": "host"}, "placement=host", "Leave that option out"),
    "small": (lambda x: x[:1] @ W, {}, "too few multiply-adds", "larger batch"),
    "small part": (lambda x: jnp.sort(x @ W)[:1] @ W, {}, "too little work", "larger batch"),
    "constant": (lambda x: (x @ W, jnp.asarray(W) @ W), {}, "computed once", "costs no time"),
    "before a product": (lambda x: jnp.exp(x) @ W, {}, "does not follow", 'as a rule. placement="all"'),
    "after a product": (lambda x: jnp.exp(x @ W), {}, "ends the program", 'as a rule. placement="all"'),
    "data movement": (passes_data_by, {}, "only moves data", 'as a rule. placement="all"'),
    "small step": (lambda x: x - x[0, 0] * (x @ W), {}, "small steps", "small steps would be lost"),
    "range reduction": (lambda x: (x - jnp.round(x)) @ W, ALL, "range reduction", "ill-conditioned"),
    "pole": (lambda x: jnp.log(1 - jax.nn.sigmoid(x @ W)), {}, "near 0 or 1", "could round to 0 or 1"),
    "integers": (lambda x: x.astype(np.int32) * 3, ALL, "integers", "indices or masks"),
    "precision": (lambda x: jnp.matmul(x, W, precision="highest"), {}, "more precision", "default precision"),
    "complex": (lambda x: lax.complex(x, x) * 2j, ALL, "float type", "Use float32"),
    "integer chip": (lambda x: x @ W, {"soc": "QCM6490"}, "takes no floats", "jax_qnn.quantize"),
    "huge constant": (lambda x: (x @ W) * 1e9, ALL, "a constant is out", RESCALE),
    "sort": (jnp.sort, ALL, "no NPU kernel", LEAVE_IT),
    "total order": (lambda x: jnp.searchsorted(x[0], x[1], method="compare_all"), ALL, "order NaNs", LEAVE_IT),
    "product": (lambda x: x.prod(1), ALL, "reduces only", LEAVE_IT),
    "initial value": (lambda x: lax.reduce(x, 1.0, lax.max, (1,)), ALL, "initial value", LEAVE_IT),
    "dilated pool": (lambda x: pool(x, 0.0, lax.add, (1, 2), window_dilation=(1, 2)), ALL, "dilated", LEAVE_IT),
    "minimum pool": (lambda x: pool(x, np.inf, lax.min, (1, 2)), ALL, "pools only", LEAVE_IT),
    "pool of four axes": (lambda x: pool(x.reshape(64, 16, 4, 4), 0.0, lax.add, (2,) * 4), ALL, "three axes", LEAVE_IT),
    "running total": (lambda x: lax.cummax(x, 1), ALL, "running totals", LEAVE_IT),
    "convolution of four axes": (four_axis_convolution, ALL, "three axes", LEAVE_IT),
    "multiplying scatter": (lambda x: x.at[ROWS // 2].mul(x), ALL, "only overwrite", LEAVE_IT),
    "gather of elements": (lambda x: x[ROWS, ROWS // 2], ALL, "whole rows", LEAVE_IT),
    "moved booleans": (lambda x: jnp.flip(x > 0), ALL, "kernel for booleans", LEAVE_IT),
    "compared booleans": (lambda x: (x > 0) ^ (x > 1) == (x < 2), ALL, "arithmetic on booleans", LEAVE_IT),
}


def advice_in(report, reason):
    found = [f.advice for f in report.host_findings if reason in report.layers[f.layers[0]].reason]
    assert found, [layer.reason for layer in report.host_ops]
    return found[0]


@pytest.mark.filterwarnings("ignore::jax_qnn.QnnWarning")
@pytest.mark.parametrize("name", PLANNED)
def test_a_reason_of_the_plan_gets_its_advice(name):
    f, options, reason, advice = PLANNED[name]
    assert advice in advice_in(jax_qnn.explain(f, X, tune="off", **options), reason)


@pytest.mark.parametrize(("shape", "reason"), [((0, 256), "no empty arrays"), ((1,) * 32 + X.shape, "too large")])
def test_a_shape_that_the_npu_lacks_needs_nothing_done(shape, reason):
    def f(x):
        rest = x.ndim - 1
        return lax.reduce_window(x, 0.0, lax.add, (2,) + (1,) * rest, (1,) * x.ndim, [(1, 1)] + [(0, 0)] * rest)

    assert advice_in(jax_qnn.explain(f, np.ones(shape, np.float32), tune="off", **ALL), reason) == LEAVE_IT


def report_after_a_call(npu, f, x):
    jitted = jax_qnn.jit(f, tune="off")
    _, seen, warned = call(npu, jitted, x)
    assert seen.launches and warned
    return jax_qnn.explain(jitted, x)


def test_an_operand_outside_its_domain_is_to_be_clipped(npu):
    report = report_after_a_call(npu, lambda x: jnp.sqrt(x @ W) @ W, X)
    assert "Clip its operand" in advice_in(report, "left the range")


def test_a_result_that_overflows_is_to_be_scaled(npu):
    report = report_after_a_call(npu, lambda x: jnp.floor(x @ (100 * W)) @ W, 1000 * X)
    assert RESCALE in advice_in(report, "its result is out")


def test_a_wrong_result_is_to_be_reported(npu):
    with npu.fault("corrupt"):
        report = report_after_a_call(npu, lambda x: x @ weights(3, 256, 256), X)
    assert "jax_qnn.compare" in advice_in(report, "off the host's")


def test_a_refusal_by_qnn_is_to_be_reported(npu):
    with npu.fault("refuse Softmax"):
        report = jax_qnn.explain(lambda x: jax.nn.softmax(x @ weights(4, 256, 256)) @ W, X, tune="off")
    assert "compiler refused it" in advice_in(report, "Softmax")


def test_words_in_a_message_of_qnn_choose_no_advice():
    advice = host_advice.advice_for("value out of range for this precision", splits_graphs=False)
    assert "compiler refused it" in advice


@pytest.mark.parametrize(
    ("op", "reason", "remedy"),
    [
        (jnp.sort, "no NPU kernel", "move it to either end"),
        (lambda x: pool(x, np.inf, lax.min, (2, 1)), "pools only", "Negate the maximum pool"),
    ],
)
def test_an_op_between_two_graphs_gets_a_remedy(op, reason, remedy):
    advice = advice_in(jax_qnn.explain(lambda x: op(x @ W) @ W, X, tune="off"), reason)
    assert "costs a launch" in advice and remedy in advice and "Nothing" not in advice
