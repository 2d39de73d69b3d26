"""Tells a report and a manifest what quantizing has cost a function, in accuracy and in speed."""

import collections
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax_qnn._chips import find_chip
from jax_qnn._inspect import Kind, report_on
from jax_qnn._jit import QnnFunction, as_qnn_function
from jax_qnn._quantize.quantized import Quantized, warn
from jax_qnn._quantize.speed import CYCLES_PER_UNCOSTED_KERNEL, charged_cycles, products_on_host
from jax_qnn._report import Report

# Below the first, a launch takes the time. Above the second, the floats would take minutes and gigabytes to compile.
_FEWEST_COMPARED_CYCLES, _MOST_COMPARED_WEIGHTS = 50_000, 300e6
_LEAST_SLOWDOWN = 1.05  # the cost model cannot tell less
_MOST_NAMED = 3

# Untuned, the floats cost one compile. Tuning only makes them quicker, so a slowdown is never claimed wrongly.
_PRICING = {"tune": "off", "verify": "off", "dump": ""}


def _priced_layers(report: Report) -> dict[tuple[str, int], tuple[str, int]]:
    """The name and the cycles of each layer, by its op and its place among those of that op."""
    counts: collections.Counter[str] = collections.Counter()
    found = {}
    for layer in report.layers:
        cycles = (layer.cycles or 0) + CYCLES_PER_UNCOSTED_KERNEL * layer.uncosted_kernels
        found[layer.op, counts[layer.op]] = f"{layer.op} at {layer.source}", cycles
        counts[layer.op] += 1
    return found


def _slowdown(scheme: str, ratio: float, quantized: Report, floats: Report) -> str:
    before = _priced_layers(floats)
    rises: collections.Counter[str] = collections.Counter()
    for key, (name, cycles) in _priced_layers(quantized).items():
        name, in_floats = before.get(key, (name, 0))
        rises[name] += cycles - in_floats
    dearer = (+rises).most_common(_MOST_NAMED)
    layers = "".join(
        f"{';' if i else ' Priced alone,'} {name} takes {more:,} more" for i, (name, more) in enumerate(dearer)
    )
    return (
        f"In {scheme} it takes {ratio:.2f} times the estimated cycles of floats.{layers}{'.' * bool(layers)} "
        'Try scheme="auto" with max_error, or keep those layers in floats with overrides.'
    )


def _account(f: QnnFunction, args: Sequence[Any], cycles: float, report: Report | None) -> tuple[Any, str | None]:
    """The record of a quantized function that takes `cycles`, and the sentence for a slowdown."""
    g = f._fun
    if not isinstance(g, Quantized):
        return None, None
    errors = {name: min(error, 1e30) for name, error in g.errors.items()}  # JSON has no infinity
    record = {"scheme": g.scheme, "error": max(errors.values(), default=None), "errors": errors, "float_cycles": None}
    if not _FEWEST_COMPARED_CYCLES <= cycles < math.inf or g._weight_count > _MOST_COMPARED_WEIGHTS:
        return record, None
    if report and not find_chip(report.soc).has_floats:  # an export has no cycles on such a chip
        return record, None
    original = f.with_function(g.float_function)
    options = _PRICING | {"placement": "all"}
    floats = report_on(Kind.PRICING, original, args, options)
    if products_on_host(floats):
        return record, None
    record["float_cycles"] = floats.cycles
    if cycles < _LEAST_SLOWDOWN * charged_cycles(floats):
        return record, None
    report = report or report_on(Kind.EXPLAINING, f, args, options)
    # An export also holds what a call leaves to the host, such as a last argmax, and the floats were priced as a call.
    if (ratio := min(cycles, charged_cycles(report)) / charged_cycles(floats)) < _LEAST_SLOWDOWN:
        return record, None
    return record, _slowdown(g.scheme, ratio, report, report_on(Kind.EXPLAINING, original, args, options))


def with_quantization(report: Report, f: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Report:
    record, slowdown = _account(as_qnn_function(f, options), args, charged_cycles(report), report)
    return dataclasses.replace(report, quantization=record, slowdown=slowdown)


def add_quantization(
    entry: dict[str, Any], f: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> None:
    """`entry` is the function's in a manifest."""
    record, slowdown = _account(as_qnn_function(f, options), args, entry.get("estimated_cycles") or 0, None)
    if record:
        entry["quantization"] = record
    if slowdown:
        warn(f"{entry['name']}: {slowdown}")
