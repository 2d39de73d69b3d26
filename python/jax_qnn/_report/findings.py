"""What to look at first in a report, and what to do about it."""

import collections
import math
from collections.abc import Iterator, Sequence

from jax_qnn._report.host_advice import advice_for
from jax_qnn._report.records import MOST_MAPPED_BYTES, Finding, Graph, Layer
from jax_qnn._report.wording import count, duration, mention, size, whole

_COSTLIEST = 5
_PRODUCTS = ("dot_general", "convolution")
_LARGEST_HALF, _SMALLEST_NORMAL_HALF = 65504, 2**-14
_ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8}
_HONEST_ROUNDINGS = 8
_LEAST_SHARE_OF_WEIGHTS = 0.7  # one step down in width would leave half
_SMALLEST_WEIGHED_BYTES = 1 << 14
_DDR_BYTES_PER_CYCLE = 30

_KEEP_FLOAT32 = "give its matmul or convolution precision=HIGHEST, which keeps it on the host"


def _cost(layer: Layer, is_measured: bool) -> float:
    return ((layer.measured_cycles or layer.microseconds) if is_measured else layer.cycles) or 0


def _speed_advice(layer: Layer) -> str:
    if layer.graph is None:
        return "It runs on the host; see why below."
    is_float = (layer.used_dtype or "").startswith("float")
    if layer.op in _PRODUCTS and layer.weight_dtype is None:
        return "Both operands are inputs. If one is a weight, name it in frozen_argnums: constants are far cheaper."
    if layer.op in _PRODUCTS and (layer.weight_bytes or 0) / _DDR_BYTES_PER_CYCLE > (layer.cycles or math.inf) / 2:
        narrower = '"w8" or "w4"' if layer.weight_dtype == "float16" else "4-bit weights"
        return f"Reading its weights takes most of that. Quantize with {narrower}, or use a larger batch."
    if layer.op in _PRODUCTS and is_float:
        return 'Quantize it with jax_qnn.quantize, as "w8a8" or "w8a16".'
    if layer.op in _PRODUCTS:
        return 'Use 8-bit activations if it has 16, or a smaller layer; tune="full" may find a cheaper schedule.'
    if layer.op == "attention":
        return 'Its cost grows with queries times keys: shorten the context, or try tune="full".'
    return (
        "It mostly moves data, and costs less inside the graph than alone. Smaller or quantized arrays help. "
        "To spare transposes, keep channels last, and reduce over the last axis."
    )


def costliest(layers: Sequence[Layer]) -> list[Finding]:
    """By a device's measurements if there are any, else by the estimates, else by the host's clock."""
    on_npu = [layer for layer in layers if layer.graph is not None]
    is_measured = any(_cost(layer, True) for layer in on_npu) or not any(layer.cycles for layer in on_npu)
    ranked = {i: layer for i, layer in enumerate(layers) if layer.graph is not None or not on_npu}
    total = sum(_cost(layer, is_measured) for layer in ranked.values())
    findings = []
    for i in sorted(ranked, key=lambda i: -_cost(layers[i], is_measured))[:_COSTLIEST]:
        layer = layers[i]
        if cost := _cost(layer, is_measured):
            figure = f"{whole(cost)} cycles" if layer.measured_cycles or not is_measured else duration(cost)
            basis = "measured" if is_measured else "estimated"
            what = f"{mention(layer)}: {figure} {basis}, {cost / total:.0%} of all"
            findings.append(Finding(what, _speed_advice(layer), (i,)))
    return findings


def _splits_graphs(layers: Sequence[Layer]) -> set[int]:
    """The host layers that lie between two NPU graphs. One that the host only repeats has the same on both sides."""
    before = [set() if layer.graph is None else {layer.graph} for layer in layers]
    after = [set(graphs) for graphs in before]
    for i, layer in enumerate(layers):
        for j in layer.inputs:
            before[i] |= before[j]
    for i in reversed(range(len(layers))):
        for j in layers[i].inputs:
            after[j] |= after[i]
    return {i for i, layer in enumerate(layers) if layer.graph is None and before[i] and after[i] - before[i]}


def on_host(layers: Sequence[Layer]) -> list[Finding]:
    """One for each reason. Those that cut the NPU's work in two come first."""
    splitting = _splits_graphs(layers)
    groups: dict[tuple[bool, str], list[int]] = collections.defaultdict(list)
    for i, layer in enumerate(layers):
        if layer.graph is None:
            groups[i not in splitting, layer.reason or ""].append(i)
    findings = []
    for (is_outside, reason), members in sorted(groups.items(), key=lambda group: group[0][0]):
        names = collections.Counter(mention(layers[i]) for i in members)
        listed = ", ".join(name + (f" ({times} times)" if times > 1 else "") for name, times in names.items())
        findings.append(Finding(f"{listed}: {reason}", advice_for(reason, splits_graphs=not is_outside), members))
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
            yield Finding(f"{what}: 11 significant bits, up to 65504", advice, members)
        else:
            advice = "Where the error is too large, use a wider scheme, or max_error= in jax_qnn.quantize."
            yield Finding(f"{what}, since the function is quantized", advice, members)


def _widened_weights(layers: Sequence[Layer]) -> Iterator[Finding]:
    if members := [i for i, layer in enumerate(layers) if layer.has_widened_weights]:
        more = f" and {count(len(members) - 1, 'more layer')}" if len(members) > 1 else ""
        yield Finding(
            f"the integer weights of {mention(layers[members[0]])}{more} are stored as float16",
            "The NPU keeps integers beside float activations only in dense layers and 1x1 convolutions, in blocks of a "
            'multiple of 16. If the schedule has "floats 1", the tuner found floats faster; tune="off" undoes that.',
            members,
        )


def _surprises(layer: Layer) -> Iterator[tuple[str, str]]:
    given, kept = layer.weight_bytes or 0, layer.compiled_weight_bytes or 0
    if given >= _SMALLEST_WEIGHED_BYTES and kept < _LEAST_SHARE_OF_WEIGHTS * given:
        yield (
            f"Qualcomm's compiler kept {size(kept)} of its {size(given)} of {layer.weight_dtype} weights",
            f"It may have narrowed them unasked: check own_error with jax_qnn.compare, and if need be {_KEEP_FLOAT32}.",
        )
    if layer.weight_peak is not None and layer.weight_peak < 4 * _SMALLEST_NORMAL_HALF:
        yield (
            f"its weights are at most {layer.weight_peak:.1e}, so float16 holds most with fewer bits, or as zero",
            "Multiply them by a power of two, and divide elsewhere.",
        )
    if layer.used_dtype != "float16":
        return
    if layer.peak and not _SMALLEST_NORMAL_HALF <= layer.peak <= _LARGEST_HALF:
        yield (
            f"its largest result is {layer.peak:.1e}, outside float16's range",
            "A call rescales it, or runs on the host. For an export, scale it in the program.",
        )
    elif (layer.own_error or 0) > _HONEST_ROUNDINGS * _ROUNDING.get(layer.dtype, _ROUNDING["float16"]):
        bits = max(0, -math.log2(layer.own_error or 1))
        yield (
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
            )


def precision_losses(graphs: Sequence[Graph], layers: Sequence[Layer]) -> list[Finding]:
    unasked = [
        Finding(f"{mention(layer)}: {what}", advice, (i,))
        for i, layer in enumerate(layers)
        for what, advice in _surprises(layer)
    ]
    return [*unasked, *_lost_in_fusing(graphs, layers), *_narrowed_types(layers)]


def misfits(graphs: Sequence[Graph], layers: Sequence[Layer]) -> Iterator[Finding]:
    yield from _widened_weights(layers)
    for number, graph in enumerate(graphs):
        if graph.spill_bytes:
            yield Finding(
                f"graph {number} spills {size(graph.spill_bytes)} out of VTCM, and reads {size(graph.fill_bytes)} back",
                "Raise vtcm_mb if it is set, use a smaller batch or image, or quantize the activations.",
            )
        if graph.weight_bytes > MOST_MAPPED_BYTES:
            yield Finding(
                f"graph {number} has {size(graph.weight_bytes)} of weights, more than one session of the NPU can map",
                'Quantize the weights, with "w4" for instance.',
            )
