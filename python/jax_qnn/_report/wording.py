"""Figures and names as text."""

from pathlib import PureWindowsPath

from jax_qnn._report.records import Layer


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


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
    """Without the jitted functions in it and the primitive at its end, which say nothing new."""
    parts = (layer.scope or "").split("/")[:-1]
    return "/".join(part for part in parts if not part.startswith(("jit(", "call_exported")))


def mention(layer: Layer) -> str:
    """Such as "dot_general at model.py:41 in block/attention"."""
    scope = short_scope(layer)
    return f"{layer.op} at {short_source(layer)}" + (f" in {scope}" if scope else "")


def place(layer: Layer) -> str:
    return "host" if layer.graph is None else f"graph {layer.graph}"
