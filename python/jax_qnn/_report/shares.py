"""Divides a graph's cycles among its layers. Qualcomm's cost model prices only whole graphs.

A layer's price as a graph of its own says little by itself: a sum that costs 1,000 cycles between two matmuls costs
100,000 alone, in reading and writing its ports. So each layer first gets what its work usually takes. What remains of
the graph's cycles goes to the layers by how far their own prices exceed that, which finds a kernel that is slow.
bench/report.py measures the outcome.
"""

import math
from collections.abc import Sequence

from jax_qnn._report.records import Graph, Layer
from jax_qnn._report.silicon import arithmetic_cycles, weight_cycles

# Cycles for each element in float16, found by taking such ops out of transformers and convolutional networks.
_SIMPLE, _SUM, _CURVE, _NORM, _RESULT, _SCORE = 0.02, 0.04, 0.08, 0.2, 0.3, 0.35
_CURVES = "cosine divide elu erf erfc exponential gelu log logistic power rsqrt silu sine softplus sqrt tanh"
_RATES = {
    **dict.fromkeys(("mean", "reduce", "reduce_window"), _SUM),
    **dict.fromkeys(_CURVES.split(), _CURVE),
    **dict.fromkeys(("layer_norm", "rms_norm"), _NORM),
    **dict.fromkeys(("softmax", "log_softmax"), _SCORE),
}
_DEPTHWISE_MULTIPLY_ADDS_PER_CYCLE = 130
_TAKE_A_PART = ("dynamic_slice", "gather", "slice")


def _usual_cycles(layer: Layer, layers: Sequence[Layer]) -> float:
    width = 0.5 if layer.used_dtype == "uint8" else 1.0
    elements = math.prod(layer.shape)
    if layer.op == "attention" and layer.shape:
        scores = layer.multiply_adds / (2 * layer.shape[-1])
        return arithmetic_cycles(layer) + width * _SCORE * scores
    if layer.is_depthwise:
        return width * layer.multiply_adds / _DEPTHWISE_MULTIPLY_ADDS_PER_CYCLE
    if layer.multiply_adds or layer.weight_bytes:
        return max(arithmetic_cycles(layer) + width * _SIMPLE * elements, weight_cycles(layer))
    if layer.op not in _TAKE_A_PART:
        elements = max([elements, *(math.prod(layers[i].shape) for i in layer.inputs)])
    return width * _RATES.get(layer.op, _SIMPLE) * elements


def _has_own_kernel(layer: Layer) -> bool:
    """Among hundreds of unlike layers, a small one may have a kernel and no price."""
    return bool(layer.cycles or (layer.has_kernel and not layer.is_fused))


def _results_written(members: Sequence[int], layers: Sequence[Layer]) -> dict[int, int]:
    """The elements that leave a graph, by the last layer with a kernel that made them."""
    written: dict[int, int] = {}
    for last in set(members).difference(*(layers[i].inputs for i in members)):
        maker = last
        while not _has_own_kernel(layers[maker]) and layers[maker].inputs:
            maker = max(layers[maker].inputs)
        written[maker] = math.prod(layers[last].shape)
    return written


def layer_cycles(graphs: Sequence[Graph], layers: Sequence[Layer]) -> list[float]:
    """For each layer. Those of one graph add up to its cycles, and one on the host has none."""
    shares = [0.0] * len(layers)
    for number, graph in enumerate(graphs):
        members = [i for i, layer in enumerate(layers) if layer.graph == number]
        alone = {i: cycles for i in members if (cycles := layers[i].cycles)}
        written = _results_written(members, layers)
        usual = {
            i: min(_usual_cycles(layers[i], layers) + _RESULT * written.get(i, 0), alone.get(i, math.inf))
            for i in [i for i in members if _has_own_kernel(layers[i])] or members
        }
        excess = {i: cycles - usual[i] for i, cycles in alone.items()}
        total, usual_total, excess_total = graph.cycles or 0, sum(usual.values()), sum(excess.values())
        rest = max(total - usual_total, 0) if excess_total else 0
        for i, work in usual.items():
            shares[i] = (total - rest) * work / (usual_total or 1) + rest * excess.get(i, 0) / (excess_total or 1)
    return shares
