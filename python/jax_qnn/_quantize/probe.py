"""Stands in for the samples of a language model, by having its embeddings look up random rows.

A few features of such a model are far larger than the rest whatever it reads, and 4 bits must allow for them.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_qnn._quantize.dataflow import off_the_npu
from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.model import Changes, Model, Point
from jax_qnn._quantize.observe import Moments

_PROBED_TOKENS = 256
_MOST_PROBES = 64


def probe(model: Model) -> dict[str, dict[str, list[float]]]:
    """The `features` of a calibration; none if the model has no embedding."""
    lookups = [layer.eqns[0] for layer in model.layers if layer.kind == "embedding" and layer.flow is model.flow]
    avals = [var.aval for var in model.flow.jaxpr.invars]
    are_numbers = all(jnp.issubdtype(aval.dtype, jnp.number) or aval.dtype == bool for aval in avals)
    if not lookups or model.flow.jaxpr.effects or not are_numbers or model.flow.has_traced_constants:
        return {}
    counts = {eqn: eqn.outvars[0].aval.size // eqn.invars[0].aval.shape[1] for eqn in lookups}
    moments, rng = Moments(), np.random.default_rng(0)
    tables: dict[Layer, Any] = {}

    def look_up(layer: Layer, y: Any) -> Any:
        eqn = layer.eqns[0]
        if eqn not in counts or tuple(eqn.params["dimension_numbers"].offset_dims) != (y.ndim - 1,):
            return y
        return np.asarray(tables[layer])[rng.integers(len(tables[layer]), size=counts[eqn], dtype=np.int32)].reshape(
            y.shape
        )

    def record(point: Point, x: Any) -> Any:
        if not point.is_output and point.layer in model.first_with_input_of:
            moments.add(point.layer, x)
        return x

    def run() -> dict[str, dict[str, list[float]]]:
        # Ones make a mask that hides nothing, and zeros an empty cache.
        leaves = [np.full(aval.shape, not jnp.issubdtype(aval.dtype, jnp.inexact), aval.dtype) for aval in avals]
        changes = Changes(record, lambda layer, w: tables.setdefault(layer, w), look_up)
        with off_the_npu():
            for _ in range(min(math.ceil(_PROBED_TOKENS / max(*counts.values(), 1)), _MOST_PROBES)):
                model.run(leaves, changes, is_eager=True)
        model.drop_constants()
        return moments.features()

    with ThreadPoolExecutor(1) as pool:  # the caller may be tracing, which another thread is not
        return pool.submit(run).result()
