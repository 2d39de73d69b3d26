"""jax_qnn.explain, profile and compare."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, overload

from jax_qnn import _native
from jax_qnn._advise import kinds_of, with_advice
from jax_qnn._inspect import Kind, report_on
from jax_qnn._jit import as_qnn_function
from jax_qnn._quantize.account import with_quantization
from jax_qnn._report import ChipComparison, Report

Chips = list[str] | list[int] | list[str | int] | tuple[str | int, ...]
Advise = bool | str | Collection[str]


def _report(kind: Kind, f: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Report:
    options = dict(options)
    kinds = kinds_of(options.pop("advise", False))
    report = with_quantization(report_on(kind, f, args, options), f, args, options)
    return with_advice(report, as_qnn_function(f, options), args, kinds) if kinds else report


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
def explain(
    f: Callable[..., Any], /, *args: Any, soc: str | int | None = None, advise: Advise = False, **options: Any
) -> Report: ...
@overload
def explain(
    f: Callable[..., Any], /, *args: Any, soc: Chips, advise: Advise = False, **options: Any
) -> ChipComparison: ...
def explain(f: Callable[..., Any], /, *args: Any, **options: Any) -> Report | ChipComparison:
    """Plans `f(*args)` as a call would, and reports what runs where. It runs no callback, and donates nothing.

    `f` may be plain or jitted. `options` are those of `jax_qnn.jit`, and override those that `f` has. Without any, the
    report of a function from `jax_qnn.jit` includes what its calls so far have changed. With a list for `soc`, it
    compares those chips.

    `advise=True` also compiles the function quantized, with its weights frozen, with padded inputs and fully tuned, and
    suggests what is cheaper. That can take minutes, and quantizing evaluates `f` on the CPU. It takes some of
    "quantize", "freeze", "pad", "vtcm" and "tune" too.
    """
    return _reports(Kind.EXPLAINING, f, args, options)


@overload
def profile(
    f: Callable[..., Any], /, *args: Any, soc: str | int | None = None, advise: Advise = False, **options: Any
) -> Report: ...
@overload
def profile(
    f: Callable[..., Any], /, *args: Any, soc: Chips, advise: Advise = False, **options: Any
) -> ChipComparison: ...
def profile(f: Callable[..., Any], /, *args: Any, **options: Any) -> Report | ChipComparison:
    """As `explain`, with measured times. It calls `f` at least twice, callbacks included, and donates nothing."""
    return _reports(Kind.PROFILING, f, args, options)


@overload
def compare(
    f: Callable[..., Any], /, *args: Any, soc: str | int | None = None, advise: Advise = False, **options: Any
) -> Report: ...
@overload
def compare(
    f: Callable[..., Any], /, *args: Any, soc: Chips, advise: Advise = False, **options: Any
) -> ChipComparison: ...
def compare(f: Callable[..., Any], /, *args: Any, **options: Any) -> Report | ChipComparison:
    """As `explain`, with each NPU layer's error against the host. It calls `f` once, and donates nothing."""
    return _reports(Kind.COMPARING, f, args, options)
