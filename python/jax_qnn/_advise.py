"""Prices changes to a function, so that a report suggests only those that would make it cheaper."""

import dataclasses
import inspect
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_qnn._chips import find_chip
from jax_qnn._inspect import Kind, report_on
from jax_qnn._jit import QnnFunction
from jax_qnn._quantize import Quantized, quantize
from jax_qnn._quantize.quantized import warn
from jax_qnn._quantize.speed import charged_cycles, products_on_host
from jax_qnn._report import Report, Suggestion
from jax_qnn._report.wording import listed
from jax_qnn._warnings import QnnWarning

_LEAST_GAIN = 0.05  # the cost model cannot tell less
_CYCLES_PER_LAUNCH = 300_000
_TILES = 8, 32  # of the NPU, along the rows of a matrix and along its channels
_MOST_PADDINGS = 4


class _Change(NamedTuple):
    code: str
    what: str
    f: QnnFunction
    args: Sequence[Any]


def _argument_names(f: QnnFunction, count: int) -> list[str]:
    """As JAX names them, such as "x" and "args[0]"."""
    try:
        parameters = list(inspect.signature(f._fun).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}[{i}]" for i in range(count))][:count]


def _weights(f: QnnFunction, args: Sequence[Any], report: Report) -> list[int]:
    """The positions of the arguments that the plan has frozen, wholly or for the most part."""
    found = []
    for i, name in enumerate(_argument_names(f, len(args))):
        frozen = sum(each == name or each.startswith((f"{name}[", f"{name}.")) for each in report.frozen)
        if frozen and 2 * frozen >= len(jax.tree.leaves(args[i])):
            found.append(i)
    return found


def _inputs(f: QnnFunction, args: Sequence[Any], report: Report) -> list[int]:
    weights = _weights(f, args, report)
    return [i for i in f.dynamic_argnums(args) if i not in weights]


def _quantizing(f: QnnFunction, args: Sequence[Any], report: Report) -> Iterator[_Change]:
    """The arguments are the one sample. Its ranges would not serve, but they hardly move the cycles."""
    own = f._fun if isinstance(f._fun, Quantized) else None
    floats = own.float_function if own else f._fun
    if own and find_chip(report.soc).has_floats:
        yield _Change("floats", "Keep it in floats", f.with_function(floats), args)
    positions = _inputs(f, args, report)
    inputs = tuple(args[i] for i in positions)
    if not jax.tree.leaves(inputs) or not any(layer.multiply_adds for layer in report.layers):
        return

    def closed(*given: Any) -> Any:
        replaced = dict(zip(positions, given, strict=True))
        return floats(*(replaced.get(i, argument) for i, argument in enumerate(args)))

    reads_weights = any(bound and bound.limit == "weights" for bound in report.bounds)
    calibration: Any = [inputs]
    for scheme in ("w8a16", "w8a8", "w4a16") if reads_weights else ("w8a16", "w8a8"):
        if own and own.scheme == scheme:
            continue
        g = quantize(closed, calibration, scheme, method="minmax", progress=False)
        if isinstance(calibration, list) and not g.layers:  # there is nothing to quantize
            return
        calibration = g.calibration
        yield _Change("quantize", f'Quantize it as "{scheme}"', QnnFunction(g, (), f._options), inputs)


def _freezing(f: QnnFunction, args: Sequence[Any], report: Report) -> Iterator[_Change]:
    """The plugin's guess knows weights from the operands of attention, and from state."""
    if f.guesses_weights or all(x.weight_dtype for x in report.layers if x.op in ("dot_general", "convolution")):
        return
    guessing = f.with_keywords({"frozen_argnums": None})
    weights = _weights(f, args, report_on(Kind.PRICING, guessing, args, {}))
    names = _argument_names(f, len(args))
    if more := [names[i] for i in weights if i not in _weights(f, args, report)]:
        yield _Change("freeze", f"Freeze {listed(more, 4)}, with frozen_argnums=None", guessing, args)


def _padded(tree: Any, size: int, padded_size: int) -> Any:
    def pad(leaf: Any) -> Any:
        if size not in np.shape(leaf):
            return leaf
        return np.pad(np.asarray(leaf), [(0, padded_size - n if n == size else 0) for n in np.shape(leaf)], "edge")

    return jax.tree.map(pad, tree)


def _takes(f: QnnFunction, args: Sequence[Any]) -> bool:
    try:
        f.eval_shape(*args)
    except Exception:  # the user's code may refuse a shape with any error
        return False
    return True


def _padding(f: QnnFunction, args: Sequence[Any], report: Report) -> Iterator[_Change]:
    """Each size of the inputs that does not fill its tiles, if the function takes a larger one."""
    positions = _inputs(f, args, report)
    sizes = {n for i in positions for leaf in jax.tree.leaves(args[i]) for n in np.shape(leaf) if n > _TILES[0]}
    steps = sorted({(n, n + -n % tile) for n in sizes for tile in _TILES if 0 < -n % tile <= n / 4}, reverse=True)
    for size, padded_size in steps[:_MOST_PADDINGS]:
        padded = [_padded(each, size, padded_size) if i in positions else each for i, each in enumerate(args)]
        if _takes(f, padded):
            yield _Change("pad", f"Pad the inputs' axes of {size} to {padded_size}", f, padded)


def _more_vtcm(f: QnnFunction, args: Sequence[Any], report: Report) -> Iterator[_Change]:
    most = find_chip(report.soc).vtcm_mb
    if most and report.spill_bytes and f._options.get("vtcm_mb", str(most)) != str(most):
        yield _Change("vtcm", f"Use vtcm_mb={most}", f.with_keywords({"vtcm_mb": most}), args)


def _tuning(f: QnnFunction, args: Sequence[Any], report: Report) -> Iterator[_Change]:
    efforts = ["off", "quick", "full"]
    own = f._options.get("tune", os.environ.get("JAX_QNN_TUNE") or "quick").strip().lower()
    for effort in efforts[efforts.index(own) + 1 :] if report.graphs else ():
        yield _Change("tune", f'Use tune="{effort}"', f.with_keywords({"tune": effort}), args)


_KINDS: dict[str, Callable[[QnnFunction, Sequence[Any], Report], Iterator[_Change]]] = {
    "quantize": _quantizing,
    "freeze": _freezing,
    "pad": _padding,
    "vtcm": _more_vtcm,
    "tune": _tuning,
}


def kinds_of(advise: bool | str | Collection[str] | None) -> list[str]:
    if advise is None or isinstance(advise, bool):
        return list(_KINDS) if advise else []
    kinds = [advise] if isinstance(advise, str) else list(advise)
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise ValueError(f"advise has {unknown[0]!r}; it takes True, or some of {', '.join(_KINDS)}")
    return list(dict.fromkeys(kinds))


def _is_gain(before: Report, after: Report) -> bool:
    if products_on_host(after) != products_on_host(before):
        return products_on_host(after) < products_on_host(before)
    old, new = (charged_cycles(each) + _CYCLES_PER_LAUNCH * (each.graphs - before.graphs) for each in (before, after))
    return new < (1 - _LEAST_GAIN) * old


def with_advice(report: Report, f: QnnFunction, args: Sequence[Any], kinds: Sequence[str]) -> Report:
    """`report` is that of `f(*args)`."""
    trials, failures = [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", QnnWarning)  # they would be about functions that the user did not write
        for kind in kinds:
            try:
                for change in _KINDS[kind](f, args, report):
                    priced = report_on(Kind.PRICING, change.f, change.args, {})
                    if priced.cycles is not None:
                        trials.append(Suggestion(change.code, change.what, priced.cycles, _is_gain(report, priced)))
            except (TypeError, ValueError, jax.errors.JaxRuntimeError) as error:  # the others can still be priced
                failures.append(f'advise could not price "{kind}": {error}')
    for message in failures:
        warn(message)
    return dataclasses.replace(report, trials=trials)
