"""The function that `quantize` returns."""

import contextlib
import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend import source_info_util

from jax_qnn._frozen import FrozenArguments
from jax_qnn._internals.jitted import is_tracing
from jax_qnn._quantize.calibration import Calibration
from jax_qnn._quantize.equalize import LEAST_BENEFIT_IN_8_BITS, tempered
from jax_qnn._quantize.exact import find_exact
from jax_qnn._quantize.mixed import schemes_of, unseen_layers
from jax_qnn._quantize.model import Changes, Model
from jax_qnn._quantize.probe import probe
from jax_qnn._quantize.rounding import Rounding, WeightCache
from jax_qnn._quantize.samples import types_of
from jax_qnn._quantize.schemes import AUTO, SCHEMES
from jax_qnn._warnings import QnnWarning


def warn(message: str) -> None:
    """At the first line outside this package."""
    frames = enumerate(inspect.stack(0), 1)
    depth = next((i for i, frame in frames if not frame.frame.f_globals.get("__name__", "").startswith("jax")), 1)
    warnings.warn(message, QnnWarning, stacklevel=depth)


class Quantized:
    """A JAX function with rounded weights and activations. It takes the arguments of the original, at any shapes."""

    calibration: Calibration
    """Save it to quantize again without the samples."""
    layers: dict[str, str]
    """The scheme of each layer, by name. Empty until the function has seen a sample or a call."""
    errors: dict[str, float]
    """For each result, how far it was from the float function's on the samples: by root mean square, and relative to
    its own. A result whose channels differ in scale has an entry for each group of them."""

    def __init__(
        self,
        f: Callable[..., Any],
        scheme: str,
        overrides: Mapping[str, str],
        frozen_argnums: Sequence[int] = (),
        cache_bits: int | None = None,
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        del self.__wrapped__  # type: ignore[attr-defined]  # whoever unwrapped it would get the floats back
        with contextlib.suppress(TypeError, ValueError):
            self.__signature__ = inspect.signature(f)  # JAX names the inputs after it
        self.scheme, self.calibration, self.layers, self.errors = scheme, Calibration(), {}, {}
        self.float_function, self.frozen_argnums = f, tuple(frozen_argnums) or None
        self._overrides, self._frozen = overrides, FrozenArguments(f, self.frozen_argnums, {})
        self._widens = scheme == AUTO or any(SCHEMES[name].activation_bits for name in (scheme, *overrides.values()))
        if cache_bits and not self._widens:
            raise ValueError(f"cache_bits needs a scheme with integer activations, such as w8a16, and not {scheme}")
        self._cache_bits = cache_bits
        self._weights: WeightCache = {}
        self._weight_count = 0
        self._prepared: dict[Any, tuple[Model, Changes]] = {}
        self._jitted = jax.jit(self._run)

    @property
    def error(self) -> float | None:
        """The largest of `errors`; None if nothing was measured."""
        return max(self.errors.values(), default=None)

    def _trace(self, f: Callable[..., Any], inputs: Sequence[Any]) -> Model:
        model = Model(f, inputs, self._widens)
        has_weights = any(layer.weights is not None for layer in model.layers)
        if not (model.layers if self._widens else has_weights) and not model.opaque_products():
            warn(
                f"{self.scheme} finds nothing to quantize. The function must close over its weights, as in "
                "quantize(lambda x: model(params, x), ...), or frozen_argnums must name them."
            )
        if self._cache_bits and not model.cache_tensors:
            warn(
                "cache_bits finds no cache: no attention reads an array that dynamic_update_slice or .at[].set updates."
            )
        for eqn in model.opaque_products()[:1]:
            where = source_info_util.summarize(eqn.source_info)
            warn(f"{where}: the layers inside this {eqn.primitive.name} stay in floats. Quantize its body instead.")
        return model

    def _calibration_for(self, model: Model) -> Calibration:
        """With the gains that suit the scheme. Without samples, it has what can be read from the function itself."""
        if self.scheme == AUTO or any(
            SCHEMES[x].activation_bits == 8 for x in (self.scheme, *self._overrides.values())
        ):
            gains, benefits = self.calibration.gains, self.calibration.benefits
            strong = {name: gains[name] for name in gains if benefits.get(name, 0) >= LEAST_BENEFIT_IN_8_BITS}
            return dataclasses.replace(self.calibration, gains=strong)
        if self.scheme == "w8a16" and self.calibration.recipe > 2:
            gains = {name: tempered(each) for name, each in self.calibration.gains.items()}
            return dataclasses.replace(self.calibration, gains=gains)
        if self._widens:
            return self.calibration
        if self.calibration.samples or self.calibration.features:
            return dataclasses.replace(self.calibration, gains={})
        has_blocks = any(SCHEMES[name].block for name in (self.scheme, *self._overrides.values()))
        features = probe(model) if has_blocks else {}
        return dataclasses.replace(self.calibration, features=features, float_layers=find_exact(model).layers)

    def _rounding(self, model: Model) -> Rounding:
        cache = self._weights if self.calibration.samples else {}  # what a probe finds depends on the shapes
        return Rounding(
            model, self._calibration_for(model), cache, by_maker=self.scheme == AUTO, cache_bits=self._cache_bits
        )

    def _changes(self, model: Model) -> Changes:
        rounding = self._rounding(model)
        self._weight_count = model.weight_count
        self.layers = schemes_of(model, rounding.calibration, self.scheme, self._overrides)
        for layer in unseen_layers(model, self.calibration)[:1]:
            where = source_info_util.summarize(layer.eqns[0].source_info)
            warn(f"{where}: the layers in {layer.scope} stay in floats, since no calibration sample ran them.")
        return rounding.changes(self.layers)

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        are_frozen = [mark == "1" for mark in self._frozen.marks(args, kwargs)]
        inputs = [leaf for leaf, is_frozen in zip(leaves, are_frozen, strict=True) if not is_frozen]

        def f(*given: Any) -> Any:
            rest = iter(given)
            merged = [leaf if is_frozen else next(rest) for leaf, is_frozen in zip(leaves, are_frozen, strict=True)]
            all_args, all_kwargs = jax.tree.unflatten(structure, merged)
            return self.float_function(*all_args, **all_kwargs)

        key = structure, types_of(inputs)
        if (prepared := self._prepared.get(key)) is None:
            model = self._trace(f, inputs)
            prepared = model, self._changes(model)
            if not any(are_frozen) and not model.flow.has_traced_constants:
                self._prepared[key] = prepared
        model, changes = prepared
        return jax.tree.unflatten(model.result_structure, model.run(inputs, changes))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._run if is_tracing() and not self.frozen_argnums else self._jitted)(*args, **kwargs)

    def __repr__(self) -> str:
        error = "" if self.error is None else f", {self.error:.2%} off"
        return f"<{self.scheme} quantization of {self.float_function!r}{error}>"
