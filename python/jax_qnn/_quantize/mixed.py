"""Mixed precision: which scheme each layer gets."""

import fnmatch
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_qnn._quantize.calibration import Calibration
from jax_qnn._quantize.dataflow import off_the_npu
from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.model import Changes, Model, Point, round_to
from jax_qnn._quantize.observe import Leaves, progress_bar
from jax_qnn._quantize.schemes import FLOAT, SCHEMES

Schemes = dict[str, str]  # by the name of a layer

_MOST_LISTED_NAMES = 20


def overridden(layers: Sequence[Layer], overrides: Mapping[str, str]) -> Schemes:
    """A pattern matches whole parts of a layer's name, and a later pattern wins."""
    schemes = {}
    for pattern, scheme in overrides.items():
        names = [layer.name for layer in layers if fnmatch.fnmatchcase(f"/{layer.name}/", f"*/{pattern.strip('/')}/*")]
        if not names:
            known = list(dict.fromkeys(layer.scope or layer.name for layer in layers))
            listed = ", ".join(known[:_MOST_LISTED_NAMES]) + (", ..." if len(known) > _MOST_LISTED_NAMES else "")
            raise ValueError(f"the override {pattern!r} matches no layer; the function has {listed}")
        schemes.update(dict.fromkeys(names, scheme))
    return schemes


class _Trials:
    """Measures the error of any choice of schemes. The choice is an argument, so that JAX compiles only once."""

    def __init__(self, model: Model, calibration: Calibration, samples: list[Leaves]) -> None:
        self._model, self._calibration, self._samples = model, calibration, samples
        self._weighted = [layer for layer in model.layers if layer.weights is not None]
        self._weights: dict[tuple[Layer, int | None, int | None], tuple[Any, Any]] = {}
        self._constants = model.constants_on_device()
        self._run = jax.jit(self._traced)
        self._expected = self._results({layer.name: FLOAT for layer in model.layers})

    def _traced(self, constants: Leaves, grids: Any, weights: list[tuple[Any, Any]], leaves: Leaves) -> Leaves:
        rows = {point: i for i, point in enumerate(self._model.points)}
        by_layer = dict(zip(self._weighted, weights, strict=True))

        def rounded(point: Point, x: Any) -> Any:
            scale, lowest, highest = grids[rows[point]]
            return jnp.where(highest > lowest, round_to(x, scale, lowest, highest).astype(x.dtype), x)

        changes = Changes(
            rounded,
            lambda layer, w: by_layer[layer][0].astype(w.dtype),
            lambda layer, y: y + by_layer[layer][1].astype(y.dtype),
        )
        return [
            y for y in self._model.run(leaves, changes, constants) if jnp.issubdtype(jnp.result_type(y), jnp.floating)
        ]

    def _weights_of(self, layer: Layer, scheme: str) -> tuple[Any, Any]:
        key = layer, SCHEMES[scheme].weight_bits, SCHEMES[scheme].block
        if key not in self._weights:
            rounded = self._model.rounded_weights(layer, scheme, self._calibration)
            lost = self._model.correction(layer, scheme if rounded else "w8", self._calibration)
            correction = np.float32(0) if lost is None else lost * bool(rounded)  # the same shape for every scheme
            self._weights[key] = jax.device_put(
                (rounded.values() if rounded else self._model.float_weights(layer), correction)
            )
        return self._weights[key]

    def _results(self, schemes: Schemes, float_bits: int = 16) -> list[Any]:
        grids = self._model.grids(schemes, self._calibration, float_bits)
        table = np.array([grids.get(point, (1, 0, 0)) for point in self._model.points], np.float32)
        weights = [self._weights_of(layer, schemes[layer.name]) for layer in self._weighted]
        runs = [self._run(self._constants, table, weights, leaves) for leaves in self._samples]
        if not runs[0]:
            raise ValueError("max_error needs a function with a float result")
        return [np.stack(result).astype(np.float64) for result in zip(*runs, strict=True)]

    def error(self, schemes: Schemes, float_bits: int = 16) -> float:
        """Of the worst result, by root mean square, as a share of that result's."""
        pairs = zip(self._results(schemes, float_bits), self._expected, strict=True)
        finite = [(got[np.isfinite(want)], want[np.isfinite(want)]) for got, want in pairs]
        errors = [float(np.linalg.norm(got - want) / max(float(np.linalg.norm(want)), 1e-30)) for got, want in finite]
        return math.inf if np.isnan(errors).any() else max(errors)


def raise_until(
    max_error: float,
    model: Model,
    calibration: Calibration,
    samples: list[Leaves],
    schemes: Schemes,
    pinned: Collection[str],
    allowed: Collection[str],
    progress: bool | None,
) -> tuple[Schemes, float]:
    """Gives the layer that alone causes the most error its next finer scheme, until the whole is within `max_error`.

    Returns the layers that it raised, and the error that is left.
    """
    with off_the_npu(), progress_bar(progress, "Raising precision", "trial") as bar:
        trials = _Trials(model, calibration, samples)
        raised: Schemes = {}
        alone: dict[str, float] = {}
        weighted = {layer.name for layer in model.layers if layer.weights is not None}
        while (error := trials.error(schemes | raised)) > max_error:
            for name, scheme in (schemes | raised).items():
                matters = name in weighted or SCHEMES[scheme].activation_bits
                if matters and name not in alone and name not in pinned and SCHEMES[scheme].finer in allowed:
                    alone[name] = trials.error(dict.fromkeys(schemes, FLOAT) | {name: scheme}, float_bits=0)
                    bar.update()
            if not alone:
                raise ValueError(
                    f"max_error={max_error:g} cannot be met: the error is {error:.3g} with every layer as fine as the "
                    "overrides and the chip allow"
                )
            worst = max(alone, key=alone.__getitem__)
            del alone[worst]
            raised[worst] = str(SCHEMES[raised.get(worst, schemes[worst])].finer)
            bar.set_postfix(error=f"{error:.3g}")
    return raised, error
