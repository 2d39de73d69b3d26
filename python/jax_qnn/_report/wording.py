"""Figures and names as text."""

import collections
from collections.abc import Sequence
from pathlib import PureWindowsPath

from jax_qnn._report.records import Layer
from jax_qnn._report.scopes import module_path


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def milliseconds(number: float) -> str:
    return f"{number:,.{2 if number < 1 else 1 if number < 100 else 0}f} ms"


def whole(number: float | None) -> str:
    return "" if number is None else f"{number:,.0f}"


def size(number: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= scale:
            return f"{number / scale:.1f} {unit}"
    return f"{number:.0f} B"


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    return f"{microseconds:,.1f} us" if microseconds < 10_000 else f"{microseconds / 1000:,.1f} ms"


def error(share: float | None) -> str:
    return "" if share is None else f"{share:.1e}"


def short_source(layer: Layer) -> str:
    return PureWindowsPath(layer.source).name  # it knows both kinds of slash


def short_scope(layer: Layer) -> str:
    return "/".join(module_path(layer))


def mention(layer: Layer) -> str:
    """Such as "dot_general at model.py:41 in block/attention"."""
    scope = short_scope(layer)
    return f"{layer.op} at {short_source(layer)}" + (f" in {scope}" if scope else "")


def place(layer: Layer) -> str:
    return "host" if layer.graph is None else f"graph {layer.graph}"


def places(layers: Sequence[Layer]) -> str:
    """Such as "graph 0" or "graphs 1-4, host"."""
    graphs = sorted({layer.graph for layer in layers if layer.graph is not None})
    parts = []
    if graphs:
        is_run = graphs[-1] - graphs[0] < len(graphs)
        several = f"graphs {graphs[0]}-{graphs[-1]}" if is_run else count(len(graphs), "graph")
        parts.append(several if graphs[1:] else f"graph {graphs[0]}")
    if on_host := sum(layer.graph is None for layer in layers):
        parts.append(f"{on_host:,} on host" if graphs else "host")
    return ", ".join(parts)


def _precision(layer: Layer) -> str:
    if layer.graph is None:
        return layer.dtype
    used = layer.used_dtype or ""  # a view has no type of its own
    if not (layer.weight_dtype or "").startswith(("int", "uint")):
        return used
    weights = "w" + (layer.weight_dtype or "").rpartition("int")[2]
    return weights + ("a" + used.removeprefix("uint") if used.startswith("uint") else "")


def precisions(layers: Sequence[Layer]) -> str:
    """Such as "float16" or "w8a8, w8a16": of the layers that say most, which are those with weights."""
    on_npu = [layer for layer in layers if layer.graph is not None and layer.used_dtype]
    floats = [layer for layer in layers if layer.graph is None and "float" in layer.dtype]
    telling = [layer for layer in on_npu if layer.weight_dtype] or on_npu or floats or layers
    names = [name for name, _ in collections.Counter(map(_precision, telling)).most_common() if name]
    return ", ".join(names[:2]) + (", ..." if names[2:] else "")
