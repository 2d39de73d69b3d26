"""jax_qnn.quantize. It adds plain rounding arithmetic to a function, which the plugin turns into integer kernels."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
from jax.extend import source_info_util

from jax_qnn._internals.jitted import is_tracing
from jax_qnn._jit import QnnFunction
from jax_qnn._quantize.calibration import Calibration
from jax_qnn._quantize.chips import schemes_for
from jax_qnn._quantize.mixed import Schemes, overridden, raise_until
from jax_qnn._quantize.model import Changes, Model
from jax_qnn._quantize.observe import Leaves, calibrate, probe
from jax_qnn._quantize.ranges import METHODS
from jax_qnn._quantize.samples import Samples
from jax_qnn._quantize.schemes import SCHEMES, scheme_name
from jax_qnn._warnings import QnnWarning

__all__ = ["Calibration", "Quantized", "quantize"]

_SEARCH_SAMPLES = 16


class Quantized:
    """A JAX function with rounded weights and activations. It takes the arguments of the original, at any shapes."""

    calibration: Calibration
    """Save it to quantize again without the samples."""
    layers: dict[str, str]
    """The scheme of each layer, by name. Empty until the function has seen a sample or a call."""
    error: float | None
    """What was measured against `max_error`."""

    def __init__(self, f: Callable[..., Any], scheme: str, overrides: Mapping[str, str]) -> None:
        functools.update_wrapper(self, f, updated=())
        del self.__wrapped__  # type: ignore[attr-defined]  # whoever unwrapped it would get the floats back
        self.scheme, self.calibration, self.layers, self.error = scheme, Calibration(), {}, None
        self._f, self._overrides = f, overrides
        self._widens = any(SCHEMES[name].activation_bits for name in (scheme, *overrides.values()))
        self._prepared: dict[Any, tuple[Model, Changes]] = {}
        self._jitted = jax.jit(self._run)

    def _trace(self, args: Any, kwargs: Any) -> Model:
        model = Model(lambda a, k: self._f(*a, **k), (args, kwargs), self._widens)
        has_weights = any(layer.weights is not None for layer in model.layers)
        if not (model.layers if self._widens else has_weights) and not model.loops_with_products():
            advice = "The function must close over its weights, as in quantize(lambda x: model(params, x), ...)."
            warnings.warn(f"{self.scheme} finds nothing to quantize. {advice}", QnnWarning, stacklevel=3)
        for eqn in model.loops_with_products()[:1]:
            where = source_info_util.summarize(eqn.source_info)
            message = f"{where}: the layers inside this {eqn.primitive.name} stay in floats. Quantize its body instead."
            warnings.warn(message, QnnWarning, stacklevel=3)
        return model

    def _schemes(self, model: Model) -> Schemes:
        raised = self.calibration.raised.get(self.scheme, {})
        schemes = {layer.name: scheme_name(raised.get(layer.name, self.scheme)) for layer in model.layers}
        return schemes | overridden(model.layers, self._overrides)

    def _prepare(self, args: Any, kwargs: Any, model: Model | None = None) -> tuple[Model, Changes]:
        leaves, structure = jax.tree.flatten((args, kwargs))
        key = structure, tuple((aval.shape, aval.dtype) for aval in map(jax.typeof, leaves))
        if key not in self._prepared:
            model = model or self._trace(args, kwargs)
            self.layers = self._schemes(model)
            probes = not self.calibration.features and any(SCHEMES[name].block for name in self.layers.values())
            calibration = probe(model) if probes and not self._widens else self.calibration
            self._prepared[key] = model, model.quantized(self.layers, calibration)
        return self._prepared[key]

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        model, changes = self._prepare(args, kwargs)
        return jax.tree.unflatten(model.result_structure, model.run(jax.tree.leaves((args, kwargs)), changes))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._run if is_tracing() else self._jitted)(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{self.scheme} quantization of {self._f!r}>"


def _check_settings(method: str, percentile: float, max_error: float | None) -> None:
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}; the valid ones are {', '.join(METHODS)}")
    if not 50 < percentile <= 100:
        raise ValueError(f"percentile must be above 50 and at most 100, not {percentile}")
    if max_error is not None and not max_error > 0:
        raise ValueError(f"max_error must be above 0, not {max_error}")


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
) -> Quantized:
    """Returns `f` with simulated quantization, which any backend runs, and `qnn` runs as integer kernels.

    Args:
        f: A function of arrays that closes over its weights.
        calibration: 128 to 512 typical inputs, each a tuple of arguments or one argument: a list, a generator, or an
            array with one in each row. Or an earlier result's `calibration`, or the path that it was saved to. The
            schemes "w8" and "w4" need none.
        scheme: "w8a8", "w8a16", "w4a8" or "w4a16" for the bits of weights and activations; "w8" or "w4" for weights
            only.
        method: How ranges are chosen: "mse" for the least squared error, "minmax", or "percentile".
        percentile: For that method, the share of values that each end of a range must hold.
        overrides: Other schemes, or "float", for the layers in some name scopes, as in `{"head": "w8a16"}`.
        max_error: Gives the most sensitive layers finer schemes, until the results on the samples are this close to
            those of `f`, by root mean square and relative to theirs.
        soc: A chip that must be able to run it. A scheme that it lacks is refused, and `max_error` keeps to the others.
        progress: Whether to show progress bars; by default only on a terminal.
    """
    scheme, method = scheme_name(scheme), method.strip().lower().replace("-", "").replace("_", "")
    own = {pattern: scheme_name(name) for pattern, name in (overrides or {}).items()}
    _check_settings(method, percentile, max_error)
    allowed = schemes_for(soc, scheme)
    g = Quantized(f.__wrapped__ if isinstance(f, QnnFunction) else f, scheme, own)  # type: ignore[attr-defined]
    if isinstance(calibration, (str, os.PathLike)):
        calibration = Calibration.load(calibration)
    if calibration is None or isinstance(calibration, Calibration):
        if max_error is not None:
            raise ValueError("max_error needs calibration samples to measure the error on")
        if calibration is None and g._widens:
            raise ValueError(
                f"{scheme} needs calibration samples to find the ranges of activations; w8 and w4 need none"
            )
        g.calibration = calibration or g.calibration
        return g

    samples = Samples(g._f, calibration)
    model = g._trace(samples.first, {})
    pinned = overridden(model.layers, own)
    kept: list[Leaves]
    g.calibration, kept = calibrate(model, samples, method, percentile, progress, _SEARCH_SAMPLES if max_error else 0)
    if max_error is not None:
        raised, g.error = raise_until(
            max_error, model, g.calibration, kept, g._schemes(model), pinned, allowed, progress
        )
        g.calibration = dataclasses.replace(g.calibration, raised={scheme: raised})
    g._prepare(samples.first, {}, model)
    return g
