"""A function at one set of shapes, with the places where it can be rounded."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from jax_qnn._quantize.control import Body, bodies_of, with_bodies
from jax_qnn._quantize.dataflow import SELECTIONS, Dataflow, Eqn, Var, is_view, kind
from jax_qnn._quantize.flatten import PRODUCTS, apply, at_source_of, flatten, has_products
from jax_qnn._quantize.layers import Layer, find_layers, scope_of
from jax_qnn._quantize.matrices import feature_axes
from jax_qnn._quantize.patterns import find_patterns

Leaves = list[Any]

_MOST_WEIGHTS_TO_COPY = 150e6


class Point(NamedTuple):
    """A place where an activation may be rounded: as it enters a layer, or as it leaves one."""

    layer: Layer
    var: Var
    is_output: bool

    @property
    def name(self) -> str:
        """Such as "stem/conv_0:input0"."""
        side, variables = ("output", self.layer.outputs) if self.is_output else ("input", self.layer.inputs)
        return f"{self.layer.name}:{side}{variables.index(self.var)}"


@dataclasses.dataclass
class Changes:
    """What a run does otherwise than the function. Each returns what it is given, to change nothing."""

    activation: Callable[[Point, Any], Any] = lambda _, x: x
    weights: Callable[[Layer, Any], Any] = lambda _, w: w
    product: Callable[[Layer, Any], Any] = lambda _, y: y
    precision: Callable[[Layer, Any], Any] = lambda _, precision: precision
    value: Callable[[Var, Any], Any] = lambda _, x: x
    """For every variable as it is made, before `activation`."""
    replaced: Collection[Layer] = ()
    """The layers for which `weights` needs only the type of what it is given."""


class Model:
    """The body of each loop and branch is a model too. `layers`, `points` and the tensors include theirs."""

    def __init__(self, f: Callable[..., Any], inputs: Sequence[Any], widens: bool, prefix: str = "") -> None:
        closed, self.result_structure = flatten(f, inputs, widens)
        self.flow = Dataflow(closed)
        self.layers = find_layers(self.flow, prefix)
        self.layer_of = {eqn: layer for layer in self.layers for eqn in layer.eqns}
        self.points = [Point(layer, var, False) for layer in self.layers for var in layer.inputs]
        self.points += [Point(layer, var, True) for layer in self.layers for var in layer.outputs]
        self.tensor_of: dict[Var, str] = {}
        """The name of the calibrated tensor whose grid a variable has."""
        self.tensors: dict[str, Point] = {}
        """Where each of those is observed."""
        self._name_tensors()
        self._bodies: dict[Eqn, list[tuple[Body, Model]]] = {}
        self._add_bodies(widens, prefix)

    def _add_bodies(self, widens: bool, prefix: str) -> None:
        counts: collections.Counter[str] = collections.Counter()
        for eqn in self.flow.jaxpr.eqns:
            stem = prefix + f"{scope_of(eqn)}/{kind(eqn)}".lstrip("/")
            for body in bodies_of(self.flow, eqn) if self.flow.varying(eqn) else []:
                inner = Model(body.call, body.input_types(), widens, f"{stem}_{counts[stem]}/{body.label}")
                self._bodies.setdefault(eqn, []).append((body, inner))
                self.layers += inner.layers
                self.points += inner.points
                self.tensor_of |= inner.tensor_of
                self.tensors |= inner.tensors
            counts[stem] += eqn in self._bodies

    def with_inner(self) -> Iterator["Model"]:
        yield self
        for bodies in self._bodies.values():
            for _, inner in bodies:
                yield from inner.with_inner()

    def keeps_grid(self, eqn: Eqn) -> bool:
        layer = self.layer_of.get(eqn)
        if layer:
            return not layer.outputs
        if kind(eqn) == "pad":  # every grid holds 0
            return self.flow.number(eqn.invars[1]) == 0
        return is_view(eqn) or kind(eqn) in SELECTIONS

    def _name_tensors(self) -> None:
        def name(point: Point, suffix: str) -> None:
            self.tensor_of[point.var] = point.layer.name + suffix
            self.tensors[point.layer.name + suffix] = point

        for eqn in self.flow.jaxpr.eqns:
            if layer := self.layer_of.get(eqn):
                for i, var in enumerate(layer.inputs):
                    if var not in self.tensor_of and var in self.flow.varying(eqn):
                        name(Point(layer, var, False), f":input{i or ''}")
                for i, var in enumerate(layer.outputs):
                    if var in eqn.outvars:
                        name(Point(layer, var, True), f":{i}" if i else "")
            if self.keeps_grid(eqn) and not self.flow.is_constant(x := eqn.invars[0]) and x in self.tensor_of:
                self.tensor_of.update(dict.fromkeys(eqn.outvars, self.tensor_of[x]))

    @functools.cached_property
    def points_inside_patterns(self) -> set[Point]:
        """Those that would cut up a softmax or a norm that the compiler raises, which may span several layers."""
        points = set()
        for model in self.with_inner():
            for pattern in find_patterns(model.flow):
                layers = {layer for eqn in pattern.eqns if (layer := model.layer_of.get(eqn))}
                # A layer that ends inside, as a dense layer may with the scale of a softmax, is still rounded there.
                earlier = (layer for layer in layers if layer.eqns[0] not in pattern.eqns)
                ends = {layer.outputs[0] for layer in earlier if len(layer.outputs) == 1}
                inner = {var for var in pattern.inner if model.flow.before_views(var) not in ends}
                for layer in layers:
                    points |= {Point(layer, var, False) for var in inner.intersection(layer.inputs)}
                    points |= {Point(layer, var, True) for var in inner.intersection(layer.outputs)}
        return points

    @functools.cached_property
    def first_with_weights_of(self) -> dict[Layer, Layer]:
        """For each layer with weights, the first that has the same ones, as the steps of an unrolled loop do."""
        firsts: dict[Any, Layer] = {}
        found = {}
        for layer in self.layers:
            if layer.weights is not None:
                var = layer.eqns[0].invars[layer.weights]
                source = id(var) if isinstance(var, core.Literal) else var
                found[layer] = firsts.setdefault(
                    (source, layer.weights, layer.eqns[0].params["dimension_numbers"]), layer
                )
        return found

    @functools.cached_property
    def first_with_input_of(self) -> dict[Layer, Layer]:
        """For each layer with a matrix, the first that multiplies the same rows, as queries, keys and values do."""
        firsts: dict[Any, Layer] = {}
        return {
            layer: firsts.setdefault((layer.inputs[0], *axes) if layer.kind == "dense" else layer, layer)
            for layer in self.layers
            if (axes := feature_axes(layer)) is not None
        }

    @functools.cached_property
    def cache_tensors(self) -> set[str]:
        """Those that a product of two activations reads from an array in which some rows were just replaced."""

        def is_updated(flow: Dataflow, var: Var) -> bool:
            while (eqn := flow.maker(var)) and (is_view(eqn) or kind(eqn) in ("slice", "convert_element_type")):
                var = eqn.invars[0]
            return kind(eqn) in ("dynamic_update_slice", "scatter")

        products = (layer for layer in self.layers if layer.kind == "matmul")
        return {self.tensor_of[var] for layer in products for var in layer.inputs if is_updated(layer.flow, var)}

    @functools.cached_property
    def weight_count(self) -> int:
        return sum(layer.weight_count for layer in set(self.first_with_weights_of.values()))

    @property
    def is_large(self) -> bool:
        """Then eager runs make each layer's float32 weights as they reach it, and keep none."""
        return self.weight_count > _MOST_WEIGHTS_TO_COPY

    def is_result(self, tensor: str) -> bool:
        return any(self.tensor_of.get(var) == tensor for var in self.flow.results)

    def opaque_products(self) -> list[Eqn]:
        """The equations with products inside that cannot be reached, such as a custom linear solve."""
        return [
            eqn
            for model in self.with_inner()
            for eqn in model.flow.jaxpr.eqns
            if kind(eqn) not in PRODUCTS and has_products(eqn) and eqn not in model._bodies
        ]

    # ---- Running

    @functools.cached_property
    def _varying_eqns(self) -> list[Eqn]:
        return [eqn for eqn in self.flow.jaxpr.eqns if self.flow.varying(eqn) or eqn.effects]

    def _is_replaced(self, eqn: Eqn, var: Var, changes: Changes) -> bool:
        layer = self.layer_of.get(eqn)
        return (
            layer is not None
            and layer in changes.replaced
            and eqn is layer.eqns[0]
            and var is eqn.invars[layer.weights]
        )

    def _needed_eqns(self, changes: Changes) -> list[Eqn]:
        """Without those that only make weights which are replaced, or JAX would send the old weights along."""
        needed, read = [], set(self.flow.results)
        for eqn in reversed(self.flow.jaxpr.eqns):
            if self.flow.varying(eqn) or eqn.effects or not read.isdisjoint(eqn.outvars):
                needed.append(eqn)
                operands = (var for var in eqn.invars if not isinstance(var, core.Literal))
                read.update(var for var in operands if not self._is_replaced(eqn, var, changes))
        return needed[::-1]

    @functools.cached_property
    def _folded_constants(self) -> dict[Var, Any]:
        """Those that the varying equations read, on the default device; but not the weights of a large model."""
        read = [*(var for eqn in self._varying_eqns for var in eqn.invars), *self.flow.results]
        constants = {var for var in read if not isinstance(var, core.Literal) and self.flow.is_constant(var)}
        if self.is_large:
            operands = (x.eqns[0].invars[x.weights] for x in self.first_with_weights_of)
            constants -= {var for var in operands if not isinstance(var, core.Literal)}
        return {var: jnp.asarray(self.flow.value(var)) for var in constants}

    def drop_constants(self) -> None:
        """Frees the copies of the weights that eager runs have made."""
        for model in self.with_inner():
            vars(model).pop("_folded_constants", None)

    def _run_as(self, body: Body, changes: Changes, is_eager: bool, arguments: Sequence[Any]) -> Leaves:
        with jax.disable_jit(False):
            return self.run(body.varying(arguments), changes, is_eager=is_eager)

    def _apply(self, eqn: Eqn, operands: Leaves, changes: Changes, is_eager: bool) -> Leaves:
        if eqn in self._bodies:
            bodies = [functools.partial(inner._run_as, body, changes, is_eager) for body, inner in self._bodies[eqn]]
            with jax.disable_jit(is_eager):
                return with_bodies(eqn, operands, bodies)
        layer, params = self.layer_of.get(eqn), {}
        if layer and kind(eqn) in PRODUCTS:
            params["precision"] = changes.precision(layer, eqn.params["precision"])
        if not layer or layer.weights is None or eqn is not layer.eqns[0]:
            return apply(eqn, operands, **params)
        operands[layer.weights] = changes.weights(layer, operands[layer.weights])
        return [changes.product(layer, *apply(eqn, operands, **params))]

    def run(self, leaves: Sequence[Any], changes: Changes, *, is_eager: bool = False) -> Leaves:
        """`is_eager` is for runs on real arrays: constants are computed once, and loops run in Python."""
        flow = self.flow
        values = (self._folded_constants if is_eager else flow.constants) | dict(
            zip(flow.jaxpr.invars, leaves, strict=True)
        )
        entered: dict[Point, Any] = {}

        def read(var: Var, eqn: Eqn | None = None) -> Any:
            if isinstance(var, core.Literal):
                return var.val
            if self._is_replaced(eqn, var, changes):
                return var.aval
            if var not in values:  # a large model's weights
                return flow.value(var)
            layer = self.layer_of.get(eqn)
            if layer is None or var not in layer.inputs:
                return values[var]
            point = Point(layer, var, False)
            if point not in entered:
                entered[point] = changes.activation(point, values[var])
            return entered[point]

        for eqn in self._varying_eqns if is_eager else self._needed_eqns(changes):
            layer = self.layer_of.get(eqn)
            with eqn.ctx.manager if is_eager else at_source_of(eqn):
                results = self._apply(eqn, [read(var, eqn) for var in eqn.invars], changes, is_eager)
                if is_eager and layer and self.is_large:
                    results[0].block_until_ready()  # or the weights of many layers would wait in JAX's queue
                for var, y in zip(eqn.outvars, results, strict=True):
                    values[var] = changes.value(var, y)
                    if layer and var in layer.outputs:
                        values[var] = changes.activation(Point(layer, var, True), values[var])
            for var in flow.varying(eqn):
                if flow.readers(var)[-1] is eqn and var not in flow.results:
                    del values[var]
        return [read(var) for var in flow.jaxpr.outvars]
