"""What a count of cycles means for a chip: the time to expect, and how far a graph is from the fewest possible."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jax_qnn._report.records import CYCLES_PER_MICROSECOND, Graph, Layer

V73_COST_MODELS = ("SA8255", "QCS9100", "QCS9075")
"""All that follows holds for these only."""

# The best rates seen from the cost model: one row through a dense layer, and 3x3 convolutions of 256 channels.
DDR_BYTES_PER_CYCLE = 30.7
MULTIPLY_ADDS_PER_CYCLE = {"float": 2110, "a16": 6200, "a8": 12200, "w4a8": 19200}


class _Fit(NamedTuple):
    """Measured microseconds = launch + slope x estimated ones. `spread` is the median relative error of that."""

    launch: float
    slope: float
    spread: float


# To the times that Qualcomm publishes for 21 models in floats, and 8 in w8a8: see docs/report.md.
# src/compiler/launch_cost.c takes the cost of a launch from the first of each.
_FITS = {
    "X Elite": (_Fit(202, 0.75, 0.10), _Fit(218, 0.72, 0.05)),
    "QCS9075": (_Fit(165, 1.04, 0.09), _Fit(238, 0.70, 0.07)),
    "8 Gen 3": (_Fit(46, 0.53, 0.07), None),
}
CHIP_OF_PART = {"SC8380XP": "X Elite", "QCS9075": "QCS9075", "QCS9100": "QCS9075", "SM8650": "8 Gen 3"}


@dataclasses.dataclass(frozen=True)
class ChipTime:
    """An estimate for one launch of each graph, without the host's ops."""

    chip: str
    milliseconds: float
    spread: float
    """Half of the models that the fit was made on were within this share of it."""
    is_extrapolated: bool
    """No times are published for this chip in the graph's precision."""


class Bound(NamedTuple):
    """The fewest cycles that a graph's products could take, and what sets that: "arithmetic" or "weights"."""

    cycles: int
    limit: str


def _arithmetic(layer: Layer) -> str:
    if layer.used_dtype == "uint8":
        return "w4a8" if layer.weight_dtype == "int4" else "a8"
    return "a16" if layer.used_dtype == "uint16" else "float"


def arithmetic_cycles(layer: Layer) -> float:
    return layer.multiply_adds / MULTIPLY_ADDS_PER_CYCLE[_arithmetic(layer)]


def weight_cycles(layer: Layer) -> float:
    return (layer.weight_bytes or 0) / DDR_BYTES_PER_CYCLE


def bound_of(graph: Graph, layers: Sequence[Layer]) -> Bound | None:
    """`layers` are the graph's. Weights that several of them share may be read only once."""
    arithmetic = sum(map(arithmetic_cycles, layers))
    weights = min(sum(map(weight_cycles, layers)), graph.weight_bytes / DDR_BYTES_PER_CYCLE)
    if not graph.cycles or not arithmetic:
        return None
    return Bound(
        min(round(max(arithmetic, weights)), graph.cycles), "weights" if weights > arithmetic else "arithmetic"
    )


def _main_arithmetic(layers: Sequence[Layer]) -> str:
    work = dict.fromkeys(MULTIPLY_ADDS_PER_CYCLE, 0)
    for layer in layers:
        work[_arithmetic(layer)] += layer.multiply_adds
    return max(work, key=work.__getitem__)


def chip_times(graphs: Sequence[tuple[Graph, Sequence[Layer]]]) -> list[ChipTime]:
    """Each graph pays for a launch, by the fit that is nearest to its arithmetic."""
    kinds = [_main_arithmetic(layers) for _, layers in graphs]
    times = []
    for chip, (floats, integers) in _FITS.items():
        fits = [floats if kind == "float" else integers or floats for kind in kinds]
        microseconds = sum(
            fit.launch + fit.slope * (graph.cycles or 0) / CYCLES_PER_MICROSECOND
            for fit, (graph, _) in zip(fits, graphs, strict=True)
        )
        is_extrapolated = bool(set(kinds) - ({"float", "a8"} if integers else {"float"}))
        times.append(ChipTime(chip, microseconds / 1000, max(fit.spread for fit in fits), is_extrapolated))
    return times
