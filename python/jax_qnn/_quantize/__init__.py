"""jax_qnn.quantize. It adds plain rounding arithmetic to a function, which the plugin turns into integer kernels."""

import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import jax

from jax_qnn._jit import QnnFunction
from jax_qnn._quantize.calibration import Calibration
from jax_qnn._quantize.chips import schemes_for
from jax_qnn._quantize.collapse import collapse_warning
from jax_qnn._quantize.dataflow import off_the_npu
from jax_qnn._quantize.mixed import automatic_schemes, fixed_schemes, overridden, raised_schemes, schemes_of
from jax_qnn._quantize.model import Model
from jax_qnn._quantize.observe import Kept, calibrate, progress_bar
from jax_qnn._quantize.quantized import Quantized, warn
from jax_qnn._quantize.ranges import METHODS
from jax_qnn._quantize.samples import Arguments, Samples, types_of
from jax_qnn._quantize.schemes import AUTO, FLOAT, Schemes, scheme_name
from jax_qnn._quantize.speed import price_of_schemes
from jax_qnn._quantize.trials import Trials

__all__ = ["Calibration", "Quantized", "quantize"]

_SAMPLES_TO_MEASURE, _SAMPLES_TO_SEARCH = 16, 32
_LARGEST_ERROR_WITHOUT_BLOCKS = 0.1


def _check_settings(method: str, percentile: float, max_error: float | None, cache_bits: int | None) -> None:
    if cache_bits not in (None, 8, 16):
        raise ValueError(f"cache_bits must be 8 or 16, not {cache_bits!r}")
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}; the valid ones are {', '.join(METHODS)}")
    if not 50 < percentile <= 100:
        raise ValueError(f"percentile must be above 50 and at most 100, not {percentile}")
    if max_error is not None and not max_error > 0:
        raise ValueError(f"max_error must be above 0, not {max_error}")


def _use_calibration(g: Quantized, calibration: Calibration | None, max_error: float | None) -> None:
    if max_error is not None:
        raise ValueError("max_error needs calibration samples to measure the error on")
    if g.scheme == AUTO and not (calibration and AUTO in calibration.raised):
        raise ValueError('scheme="auto" needs samples and max_error, or a calibration that was made with those')
    if calibration is None and g._widens:
        raise ValueError(f"{g.scheme} needs calibration samples to find the ranges of activations; w8 and w4 need none")
    g.calibration = calibration or g.calibration
    g.errors = {} if g._overrides or g._cache_bits else dict(g.calibration.errors.get(g.scheme, {}))


@dataclasses.dataclass(frozen=True)
class _Goal:
    max_error: float | None
    soc: str | int | None
    allowed: Collection[str]


def _drop_needless_blocks(g: Quantized, kept: Sequence[Kept], models: Sequence[Model], goal: _Goal) -> None:
    """Blocks take w4a16 up to a fifth more cycles, so they stay only if a scale for each channel loses too much."""
    with_blocks, g.calibration = g.calibration, dataclasses.replace(g.calibration, has_blocks=False)
    schemes = {k: v for x in models for k, v in schemes_of(x, g.calibration, g.scheme, g._overrides).items()}
    if Trials(kept, g._rounding, lambda: None).error(schemes) > (goal.max_error or _LARGEST_ERROR_WITHOUT_BLOCKS):
        g.calibration = with_blocks
        g._weights.clear()
        for sample in kept:
            sample.simulator.forget_weights()


def _choose_and_measure(
    g: Quantized, models: Sequence[Model], kept: Sequence[Kept], goal: _Goal, progress: bool | None
) -> None:
    layers = list({layer.name: layer for model in reversed(models) for layer in model.layers}.values())
    plain: Schemes = {}
    fixed: Schemes = {}
    for model in models:
        plain |= schemes_of(model, g.calibration, g.scheme, g._overrides)
        fixed |= fixed_schemes(model, g.calibration, g._overrides)
    rounding_of = functools.cache(g._rounding)
    with progress_bar(progress, "Measuring", "trial") as bar:
        trials = Trials(kept, rounding_of, bar.update)
        if goal.max_error is None:
            schemes = plain
        elif not trials.parts:
            raise ValueError("max_error needs a function with a float result")
        elif g.scheme == AUTO:
            largest = max(kept, key=lambda sample: sample.simulator.work)
            price = functools.partial(price_of_schemes, rounding_of(largest.simulator.model), largest.leaves, goal.soc)
            schemes = automatic_schemes(
                trials, layers, g.calibration.samples, fixed, goal.allowed, goal.max_error, price
            )
        else:
            schemes = raised_schemes(trials, layers, plain, fixed, goal.allowed, goal.max_error)
        g.errors = trials.errors(schemes)
        problem = None if goal.max_error else collapse_warning(trials, layers, schemes, g.errors, goal.allowed)
    if problem:
        warn(f"In {g.scheme}, {problem}")
    if g.scheme == AUTO and set(schemes.values()) == {FLOAT}:
        warn(f"Nothing is quantized: no mix of schemes that meets max_error={goal.max_error:g} is faster than floats.")
    moved = {name: x for name, x in schemes.items() if name not in fixed and (x != plain[name] or g.scheme == AUTO)}
    raised, errors = (
        {g.scheme: moved} if goal.max_error else {},
        {} if g._overrides or g._cache_bits else {g.scheme: g.errors},
    )
    g.calibration = dataclasses.replace(g.calibration, raised=raised, errors=errors)


def quantize(
    f: Callable[..., Any],
    /,
    calibration: Iterable[Any] | Calibration | str | os.PathLike[str] | None = None,
    scheme: str = "w8a16",
    *,
    method: str = "mse",
    percentile: float = 99.99,
    overrides: Mapping[str, str | None] | None = None,
    max_error: float | None = None,
    soc: str | int | None = None,
    progress: bool | None = None,
    frozen_argnums: int | Sequence[int] | None = None,
    cache_bits: int | None = None,
) -> Quantized:
    """Returns `f` with simulated quantization, which any backend runs, and `qnn` runs as integer kernels.

    Args:
        f: A function of arrays that closes over its weights, or takes them as `frozen_argnums`.
        calibration: 128 to 512 typical inputs, each a tuple of arguments or one argument: a list, a generator, or an
            array with one in each row. Or an earlier result's `calibration`, or the path that it was saved to. The
            schemes "w8" and "w4" need none.
        scheme: "w8a8", "w8a16", "w4a8" or "w4a16" for the bits of weights and activations; "w8" or "w4" for weights
            only; or "auto" for the mix that meets `max_error` in the fewest cycles.
        method: How ranges are chosen: "mse" for the least squared error, "minmax", or "percentile".
        percentile: For that method, the share of values that each end of a range must hold.
        overrides: Other schemes, or "float", for the layers in some name scopes, as in `{"head": "w8a16"}`.
        max_error: Gives the most sensitive layers finer schemes, until the results on the samples are this close to
            those of `f`, by root mean square and relative to theirs.
        soc: A chip that must be able to run it. A scheme that it lacks is refused, and `max_error` keeps to the others.
        progress: Whether to show progress bars; by default only on a terminal.
        frozen_argnums: The positional arguments that are weights. They are rounded on each call, and gradients reach
            them. Each sample holds them too.
        cache_bits: 8 or 16, for the keys and values that attention reads from a KV cache. By default they have the bits
            of the other activations.
    """
    scheme, method = scheme_name(scheme, AUTO), method.strip().lower().replace("-", "").replace("_", "")
    own = {pattern: scheme_name(name) for pattern, name in (overrides or {}).items()}
    _check_settings(method, percentile, max_error, cache_bits)
    goal = _Goal(max_error, soc, schemes_for(soc, scheme))
    if isinstance(f, QnnFunction):
        frozen_argnums = f._frozen_argnums if frozen_argnums is None else frozen_argnums
        f = f._fun
    frozen = [*map(operator.index, jax.tree.leaves(frozen_argnums))]
    g = Quantized(f, scheme, own, frozen, cache_bits)
    if isinstance(calibration, (str, os.PathLike)):
        calibration = Calibration.load(calibration)
    if calibration is None or isinstance(calibration, Calibration):
        _use_calibration(g, calibration, max_error)
        return g
    if scheme == AUTO and max_error is None:
        raise ValueError('scheme="auto" needs max_error, the error to stay within, such as 0.05')

    samples = Samples(f, calibration, frozen)

    def trace(arguments: Arguments) -> Model:
        model = g._trace(samples.function, arguments)
        overridden(model.layers, own)  # a pattern that matches nothing fails before the samples are read
        return model

    with off_the_npu():
        most_kept = _SAMPLES_TO_SEARCH if max_error else _SAMPLES_TO_MEASURE
        g.calibration, kept, models = calibrate(trace, samples, method, percentile, progress, most_kept)
        if scheme == "w4a16" and (max_error or not models[0].is_large):  # the trial rounds all weights once more
            _drop_needless_blocks(g, kept, models, goal)
        _choose_and_measure(g, models, kept, goal, progress)
    models[0].drop_constants()
    changes = g._changes(models[0])
    if not frozen:
        leaves, structure = jax.tree.flatten((samples.first, {}))
        g._prepared[structure, types_of(leaves)] = models[0], changes
    return g
