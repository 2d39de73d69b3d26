"""What to do about an op on the host, for each reason that the plugin gives."""

from typing import NamedTuple


class _Advice(NamedTuple):
    remedy: str | None = None
    """How to get the op onto the NPU, if there is a way."""
    if_harmless: str | None = None
    """Said in place of the remedy, unless the op cuts the NPU's work in two."""


_LEAVE_IT = "Nothing, unless profile shows it as slow."
_MOVE_IT = "Replace it, or move it to either end."
_NO_KERNEL = _Advice()
_BY_CHOICE = _Advice(
    'placement="all" moves it to the NPU, where it is rounded to float16.',
    'Nothing, as a rule. placement="all" moves it to the NPU, where it is rounded to float16.',
)
_MORE_WORK = _Advice('Give each call more work, such as a larger batch, or force it with placement="all".')
_RESCALE = _Advice("Scale the values so that they stay between 6e-5 and 65504.")

# By the ids of src/ir/reasons.def.
_ADVICE = {
    # The choice of placement
    "placement_host": _Advice("Leave that option out to use the NPU."),
    "small_graph": _MORE_WORK,
    "small_program": _MORE_WORK,
    "constant": _Advice(if_harmless="Nothing: it costs no time in a call."),
    "before_products": _BY_CHOICE,
    "after_products": _BY_CHOICE,
    "moves_data": _BY_CHOICE,
    "small_steps": _Advice(if_harmless="Nothing: in float16 the small steps would be lost."),
    "large_offset": _Advice(
        "Apply the offset after the model's last layer, or make it smaller.",
        "Nothing: in float16 the offset would round the signal away.",
    ),
    "probabilities": _BY_CHOICE,
    "activation_tail": _BY_CHOICE,
    "last_bias": _BY_CHOICE,
    "cancelling_bias": _BY_CHOICE,
    "small_terms": _BY_CHOICE,
    "large_counts": _BY_CHOICE,
    "factored": _BY_CHOICE,
    "guards_a_pole": _Advice(
        "Use an epsilon of 1e-4 or more.", "Nothing: without its epsilon, what follows would be infinite."
    ),
    "ill_conditioned": _Advice(
        if_harmless="Nothing: it is ill-conditioned, so float16's rounding would swamp the result."
    ),
    "near_a_pole": _Advice(
        "For the logarithm of a probability, use jax.nn.log_softmax or log_sigmoid on the logits.",
        "Nothing: in float16 its result could round to 0 or 1, and what follows would be infinite.",
    ),
    # Types and ranges
    "integers": _Advice(
        "Compute it in floats.", "Nothing, if it only makes indices or masks. Otherwise compute it in floats."
    ),
    "precision": _Advice("Use the default precision here if 11 significant bits will do."),
    "float_type": _Advice("Use float32 here if 11 significant bits will do."),
    "no_floats": _Advice("Quantize the function with jax_qnn.quantize."),
    "constant_range": _RESCALE._replace(
        if_harmless="Nothing, if it is the fill of a mask or a lookup. Otherwise keep it between 6e-5 and 65504."
    ),
    "result_range": _RESCALE,
    "operand_range": _Advice(
        "Clip its operand, to keep it well inside the op's domain and away from float16's extremes."
    ),
    "wrong_result": _Advice("Use jax_qnn.compare to see the error, and please report it."),
    "magnified": _Advice(
        "Later ops magnify its rounding. Rewrite those in a form that does not, if there is one.",
        "Nothing: later ops magnify its rounding, so it needs float32.",
    ),
    "miscompiled": _Advice("Please report it."),
    "refused": _Advice("Qualcomm's compiler refused it. Try other sizes or another form of it, and please report it."),
    # Ops, and forms of them, that the NPU lacks
    "no_kernel": _NO_KERNEL,
    "empty": _NO_KERNEL,
    "total_order": _NO_KERNEL,
    "reducer": _NO_KERNEL,
    "pool_dilation": _NO_KERNEL,
    "convolution_axes": _NO_KERNEL,
    "scatter_combines": _NO_KERNEL,
    "short_rows": _NO_KERNEL,
    "npu_indices": _NO_KERNEL,
    "no_boolean_kernel": _Advice("Apply it to floats, and compare afterwards.", _LEAVE_IT),
    "boolean_arithmetic": _Advice("Use &, | and ~, or convert them to floats first.", _LEAVE_IT),
    "too_large": _Advice("Merge some of its axes, or work on it in parts.", _LEAVE_IT),
    "initial_value": _Advice("Apply the initial value to the result.", _LEAVE_IT),
    "pool_reducer": _Advice("Negate the maximum pool of the negated array.", _LEAVE_IT),
    "pool_axes": _Advice("Pool over three axes, and then over the rest.", _LEAVE_IT),
    "running_total": _Advice(
        "Only running sums of up to 2,048 entries stay in a graph, so cut a longer one into blocks.", _LEAVE_IT
    ),
}


def advice_for(code: str | None, *, splits_graphs: bool) -> str:
    """The advice for ops that are on the host for a reason of that code, and that lie between two NPU graphs or not."""
    advice = _ADVICE.get(code, _ADVICE["refused"]) if code else _NO_KERNEL  # an earlier version's report has no codes
    if splits_graphs:
        return f"It lies between two NPU graphs, so it costs a launch. {advice.remedy or _MOVE_IT}"
    return advice.if_harmless or advice.remedy or _LEAVE_IT
