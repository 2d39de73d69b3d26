"""What to do about an op on the host, for each reason that the plugin gives."""

import re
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
# For a failure of Qualcomm's compiler, which may be in any words, and for the reasons in another version's report.
_OTHER = _Advice("If Qualcomm's compiler refused it, try other sizes or another form of it, and please report it.")

# Each key is a whole reason, in which {} stands for a part that varies.
_ADVICE = {
    # The choice of placement
    "placement=host": _Advice("Leave that option out to use the NPU."),
    "there is too little work around it to repay a launch": _MORE_WORK,
    "the program has too few multiply-adds to repay a launch": _MORE_WORK,
    "its operands are constant, so it is computed once": _Advice(if_harmless="Nothing: it costs no time in a call."),
    "it does not follow an NPU matmul or convolution, so it keeps its precision": _BY_CHOICE,
    "it ends the program, and is more accurate on the host": _BY_CHOICE,
    "it only moves data, which keeps its bits on the host": _BY_CHOICE,
    "it updates state in small steps, which needs float32": _Advice(
        if_harmless="Nothing: in float16 the small steps would be lost."
    ),
    "it adds a large offset to a small signal, which needs float32": _Advice(
        "Apply the offset after the model's last layer, or make it smaller.",
        "Nothing: in float16 the offset would round the signal away.",
    ),
    "it returns probabilities, and float16 would make the small ones 0": _BY_CHOICE,
    "it sums a spectrum or probabilities, whose small values float16 would lose": _BY_CHOICE,
    "it makes whole numbers that may exceed 2048, which float16 would round": _BY_CHOICE,
    "it makes a matrix that is then factored, which magnifies every rounding": _BY_CHOICE,
    "its epsilon guards a logarithm or a division, and float16 would make it 0": _Advice(
        "Use an epsilon of 1e-4 or more.", "Nothing: without its epsilon, what follows would be infinite."
    ),
    "a range reduction or a solve needs every digit here": _Advice(
        if_harmless="Nothing: it is ill-conditioned, so float16's rounding would swamp the result."
    ),
    "a logarithm or a division needs the digits of its result near 0 or 1": _Advice(
        "For the logarithm of a probability, use jax.nn.log_softmax or log_sigmoid on the logits.",
        "Nothing: in float16 its result could round to 0 or 1, and what follows would be infinite.",
    ),
    # Types and ranges
    "integers must be exact, and the NPU's are not": _Advice(
        "Compute it in floats.", "Nothing, if it only makes indices or masks. Otherwise compute it in floats."
    ),
    "it asks for more precision than the NPU has": _Advice(
        "Use the default precision here if 11 significant bits will do."
    ),
    "the NPU has no such float type": _Advice("Use float32 here if 11 significant bits will do."),
    "{} takes no floats, so it needs quantized activations as well as weights; {}": _Advice(
        "Quantize the function with jax_qnn.quantize."
    ),
    "a constant is out of the NPU's range": _RESCALE,
    "its result is out of the NPU's range": _RESCALE,
    "its operand left the range in which the NPU computes it correctly": _Advice(
        "Clip its operand, to keep it well inside the op's domain and away from float16's extremes."
    ),
    "the NPU's result was {} off the host's": _Advice("Use jax_qnn.compare to see the error, and please report it."),
    "with it on the NPU, {} of result {}": _Advice(
        "Later ops magnify its rounding. Rewrite those in a form that does not, if there is one.",
        "Nothing: later ops magnify its rounding, so it needs float32.",
    ),
    "the compiler changed the function's meaning": _Advice("Please report it."),
    # Ops, and forms of them, that the NPU lacks
    "it has no NPU kernel": _NO_KERNEL,
    "the NPU takes no empty arrays": _NO_KERNEL,
    "the NPU cannot order NaNs and signed zeros": _NO_KERNEL,
    "the NPU reduces only by sum, maximum and minimum": _NO_KERNEL,
    "the NPU has no dilated pooling": _NO_KERNEL,
    "the NPU convolves over at most three axes": _NO_KERNEL,
    "the NPU's scatters only overwrite": _NO_KERNEL,
    "the NPU indexes large arrays only by whole rows": _NO_KERNEL,
    "its indices are made on the NPU, which indexes by those only in rows": _NO_KERNEL,
    "it has no NPU kernel for booleans": _Advice("Apply it to floats, and compare afterwards.", _LEAVE_IT),
    "the NPU does no arithmetic on booleans": _Advice("Use &, | and ~, or convert them to floats first.", _LEAVE_IT),
    "the array is too large for the NPU": _Advice("Merge some of its axes, or work on it in parts.", _LEAVE_IT),
    "the NPU's reductions take no initial value": _Advice("Apply the initial value to the result.", _LEAVE_IT),
    "the NPU pools only by sum and maximum": _Advice("Negate the maximum pool of the negated array.", _LEAVE_IT),
    "the NPU pools over at most three axes": _Advice("Pool over three axes, and then over the rest.", _LEAVE_IT),
    "the NPU has no running totals, or other windows that are mostly padding": _Advice(
        "Only running sums of up to 2,048 entries stay in a graph, so cut a longer one into blocks.", _LEAVE_IT
    ),
}


def _is_instance(reason: str, template: str) -> bool:
    return re.fullmatch(".+".join(map(re.escape, template.split("{}"))), reason) is not None


def advice_for(reason: str, *, splits_graphs: bool) -> str:
    """The advice for ops that are on the host for `reason`, and that lie between two NPU graphs or not."""
    advice = next((advice for template, advice in _ADVICE.items() if _is_instance(reason, template)), _OTHER)
    if splits_graphs:
        return f"It lies between two NPU graphs, so it costs a launch. {advice.remedy or _MOVE_IT}"
    return advice.if_harmless or advice.remedy or _LEAVE_IT
