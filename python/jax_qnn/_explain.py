"""jax_qnn.explain, profile and compare."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from jax_qnn import _native
from jax_qnn._inspect import Kind, report_on
from jax_qnn._quantize.account import with_quantization
from jax_qnn._report import ChipComparison, Report

Chips = list[str] | list[int] | list[str | int] | tuple[str | int, ...]


def _report(kind: Kind, f: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Report:
    return with_quantization(report_on(kind, f, args, options), f, args, options)


def _reports(
    kind: Kind, f: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> Report | ChipComparison:
    chips = options.get("soc")
    if not isinstance(chips, list | tuple):
        return _report(kind, f, args, options)
    if not chips:
        raise ValueError("soc is an empty list; name at least one chip")
    for chip in chips:
        _native.apply_settings({"soc": str(chip)})  # a bad name fails before any compile
    return ChipComparison({chip: _report(kind, f, args, {**options, "soc": chip}) for chip in chips})


@overload
def explain(f: Callable[..., Any], /, *args: Any, soc: str | int | None = None, **options: Any) -> Report: ...
@overload
def explain(f: Callable[..., Any], /, *args: Any, soc: Chips, **options: Any) -> ChipComparison: ...
def explain(f: Callable[..., Any], /, *args: Any, **options: Any) -> Report | ChipComparison:
    """Plans `f(*args)` as a call would, and reports what runs where. It runs no callback, and donates nothing.

    `f` may be plain or jitted. `options` are those of `jax_qnn.jit`, and override those that `f` has. Without any, the
    report of a function from `jax_qnn.jit` includes what its calls so far have changed. With a list for `soc`, it
    compares those chips.
    """
    return _reports(Kind.EXPLAINING, f, args, options)


@overload
def profile(f: Callable[..., Any], /, *args: Any, soc: str | int | None = None, **options: Any) -> Report: ...
@overload
def profile(f: Callable[..., Any], /, *args: Any, soc: Chips, **options: Any) -> ChipComparison: ...
def profile(f: Callable[..., Any], /, *args: Any, **options: Any) -> Report | ChipComparison:
    """As `explain`, with measured times. It calls `f` at least twice, callbacks included, and donates nothing."""
    return _reports(Kind.PROFILING, f, args, options)


@overload
def compare(f: Callable[..., Any], /, *args: Any, soc: str | int | None = None, **options: Any) -> Report: ...
@overload
def compare(f: Callable[..., Any], /, *args: Any, soc: Chips, **options: Any) -> ChipComparison: ...
def compare(f: Callable[..., Any], /, *args: Any, **options: Any) -> Report | ChipComparison:
    """As `explain`, with each NPU layer's error against the host. It calls `f` once, and donates nothing."""
    return _reports(Kind.COMPARING, f, args, options)
