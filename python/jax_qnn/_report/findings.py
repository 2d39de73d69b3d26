"""What to look at first in a report, and what to do about it."""

import collections
import math
import re
from collections.abc import Iterator, Sequence

from jax_qnn._report.modules import Module, grouped
from jax_qnn._report.records import MOST_MAPPED_BYTES, Finding, Graph, Layer
from jax_qnn._report.silicon import arithmetic_cycles, weight_cycles
from jax_qnn._report.wording import count, duration, mention, short_scope, size, whole

_COSTLIEST = 5
_PRODUCTS = ("dot_general", "convolution")
_LARGEST_HALF, _SMALLEST_NORMAL_HALF = 65504, 2**-14
_ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8}
_HONEST_ROUNDINGS = 8
_LEAST_SHARE_OF_WEIGHTS = 0.7  # one step down in width would leave half
_SMALLEST_WEIGHED_BYTES = 1 << 14

_KEEP_FLOAT32 = "give its matmul or convolution precision=HIGHEST, which keeps it on the host"


def _diagnosis(layer: Layer, cycles: float) -> tuple[str, str]:
    """Says where the cycles go. What would save some is known only once it has been priced."""
    if layer.graph is None:
        return "on_host", f"It runs on the host: {layer.reason}."
    if layer.op == "attention":
        return "attention", "Its cost grows with queries times keys."
    if weight_cycles(layer) > max(arithmetic_cycles(layer), cycles / 2):
        return "reads_weights", f"Reading its {size(layer.weight_bytes or 0)} of weights takes most of that."
    if layer.op in _PRODUCTS:
        return "arithmetic", f"It is a product in {layer.used_dtype}."
    return "no_product", "It is no product, so the NPU's matrix unit cannot do it."


def _mention_of_repeats(first: Layer, times: int) -> str:
    return mention(first) + (f", and {times - 1} more like it" if times > 1 else "")


def costliest(layers: Sequence[Layer], root: Module, unit: str) -> list[Finding]:
    """The repeats of a layer count as one."""
    leaves = sorted((leaf for leaf in root.walk() if leaf.cost and not leaf.children), key=lambda leaf: -leaf.cost)
    findings = []
    for leaf in leaves[:_COSTLIEST]:
        layer, times = layers[leaf.layers[0]], len(leaf.layers)
        figure = f"{duration(leaf.cost)} measured" if unit == "microseconds measured" else f"{whole(leaf.cost)} {unit}"
        code, diagnosis = _diagnosis(layer, leaf.cost / times)
        what = f"{_mention_of_repeats(layer, times)}: {figure}, {leaf.cost / root.cost:.0%} of all"
        findings.append(Finding(what, diagnosis, leaf.layers, code, short_scope(layer)))
    return findings


def _narrowed_types(layers: Sequence[Layer]) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
    for i, layer in enumerate(layers):
        if "float" in layer.dtype and layer.used_dtype not in (None, layer.dtype, "float32", "bool"):
            groups[layer.dtype, layer.used_dtype or ""].append(i)
    for (asked, used), members in groups.items():
        what = f"{count(len(members), 'layer')} asked for {asked} and got {used}"
        if used == "float16":
            advice = f"jax_qnn.compare shows the error. Where it is too large, {_KEEP_FLOAT32}."
            yield Finding(f"{what}: 11 significant bits, up to 65504", advice, members, "float16")
        else:
            advice = "Where the error is too large, use a wider scheme, or max_error= in jax_qnn.quantize."
            yield Finding(f"{what}, since the function is quantized", advice, members, "quantized")


def _widened_weights(layers: Sequence[Layer]) -> Iterator[Finding]:
    if members := [i for i, layer in enumerate(layers) if layer.has_widened_weights]:
        more = f" and {count(len(members) - 1, 'more layer')}" if len(members) > 1 else ""
        yield Finding(
            f"the integer weights of {mention(layers[members[0]])}{more} are stored as float16",
            "The NPU keeps integers beside float activations only in dense layers and 1x1 convolutions, in blocks of a "
            'multiple of 16. If the schedule has "floats 1", the tuner found floats faster; tune="off" undoes that.',
            members,
            "widened_weights",
        )


def _surprises(layer: Layer) -> Iterator[tuple[str, str, str]]:
    given, kept = layer.weight_bytes or 0, layer.compiled_weight_bytes
    if given >= _SMALLEST_WEIGHED_BYTES and kept is not None and kept < _LEAST_SHARE_OF_WEIGHTS * given:
        yield (
            "narrowed_weights",
            f"Qualcomm's compiler kept {size(kept)} of its {size(given)} of {layer.weight_dtype} weights",
            f"It may have narrowed them unasked: check own_error with jax_qnn.compare, and if need be {_KEEP_FLOAT32}.",
        )
    if layer.weight_peak is not None and layer.weight_peak < 4 * _SMALLEST_NORMAL_HALF:
        yield (
            "tiny_weights",
            f"its weights are at most {layer.weight_peak:.1e}, so float16 holds most with fewer bits, or as zero",
            "Multiply them by a power of two, and divide elsewhere.",
        )
    if layer.used_dtype != "float16":
        return
    if layer.peak and not _SMALLEST_NORMAL_HALF <= layer.peak <= _LARGEST_HALF:
        yield (
            "out_of_range",
            f"its largest result is {layer.peak:.1e}, outside float16's range",
            "A call rescales it, or runs on the host. For an export, scale it in the program.",
        )
    elif (layer.own_error or 0) > _HONEST_ROUNDINGS * _ROUNDING.get(layer.dtype, _ROUNDING["float16"]):
        bits = max(0, -math.log2(layer.own_error or 1))
        yield (
            "coarse_kernel",
            f"its own error is {layer.own_error:.1e}, so the NPU's kernel keeps about {bits:.0f} bits of float16's 11",
            'If the results suffer, write the op another way, or run this part with placement="host".',
        )


def _lost_in_fusing(graphs: Sequence[Graph], layers: Sequence[Layer]) -> Iterator[Finding]:
    """Layers are compared in a graph that returns them all, which keeps Qualcomm's compiler from fusing them."""
    for number, graph in enumerate(graphs):
        errors = {i: layer.error for i, layer in enumerate(layers) if layer.graph == number and layer.error is not None}
        apart = max(errors.values(), default=math.inf)
        if graph.error and graph.error > max(_HONEST_ROUNDINGS * _ROUNDING["float16"], 4 * apart):
            yield Finding(
                f"graph {number} has an error of {graph.error:.1e}, but its layers apart at most {apart:.1e}: "
                "Qualcomm's compiler drops precision as it fuses them",
                "An activation after a matmul is the likely cause. If it matters, apply that outside the function.",
                list(errors),
                "lost_in_fusing",
            )


def _kind_of(layer: Layer) -> tuple[str, ...]:
    return layer.op, layer.type, layer.source, re.sub(r"\d+", "", short_scope(layer))


def precision_losses(graphs: Sequence[Graph], layers: Sequence[Layer]) -> list[Finding]:
    """The repeats of a layer share a finding, which has the figures of the first."""
    surprises = [(i, *surprise) for i, layer in enumerate(layers) for surprise in _surprises(layer)]
    unasked = []
    for alike in grouped(surprises, lambda each: (each[1], *_kind_of(layers[each[0]]))):
        first, code, what, advice = alike[0]
        what = f"{_mention_of_repeats(layers[first], len(alike))}: {what}"
        unasked.append(Finding(what, advice, tuple(each[0] for each in alike), code, short_scope(layers[first])))
    return [*unasked, *_lost_in_fusing(graphs, layers), *_narrowed_types(layers)]


def misfits(graphs: Sequence[Graph], layers: Sequence[Layer]) -> Iterator[Finding]:
    yield from _widened_weights(layers)
    for number, graph in enumerate(graphs):
        if graph.spill_bytes:
            yield Finding(
                f"graph {number} spills {size(graph.spill_bytes)} out of VTCM, and reads {size(graph.fill_bytes)} back",
                "Its activations outgrow the NPU's on-chip memory. The cycles include that traffic.",
                code="spill",
            )
        if graph.weight_bytes > MOST_MAPPED_BYTES:
            yield Finding(
                f"graph {number} has {size(graph.weight_bytes)} of weights, more than one session of the NPU can map",
                'Quantize the weights, with "w4" for instance.',
                code="too_large",
            )
