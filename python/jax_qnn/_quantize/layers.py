"""Groups equations into layers, and names them.

Activations are rounded between layers and never inside one, so a batch norm folds into its convolution.

Calibrations and overrides refer to layers by name, and a name counts the layers before it, so these rules are part of
the file format and must not follow the compiler's patterns. patterns.py asks the compiler what is a softmax or a norm.
"""

import collections
import dataclasses
import math
import re

from jax_qnn._quantize.dataflow import Dataflow, Eqn, Var, is_view, kind
from jax_qnn._quantize.flatten import PRODUCTS, is_float

_AFFINE = frozenset({"add", "add_any", "sub", "mul", "div"})
_CLAMPS = frozenset({"max", "min", "clamp"})
_SQUASHING = frozenset({"tanh", "logistic", "erf", "erfc"})
# The NPU has only float kernels for these, or none.
_NEED_FLOATS = frozenset(
    {"exp", "exp2", "expm1", "log", "log1p", "sqrt", "rsqrt", "pow", "sin", "cos", "select_n", "sign", "floor", "ceil"}
    | {"round", "eq", "ne", "lt", "le", "gt", "ge"}
)
ELEMENTWISE = _AFFINE | _CLAMPS | _SQUASHING | _NEED_FLOATS | {"neg", "abs", "square", "integer_pow", "fma"}
_SUMS = frozenset({"reduce_sum", "reduce_window_sum"})
_PICKS = frozenset({"reduce_max", "reduce_min", "reduce_window_max"})
_LARGEST_NORM = 64  # in equations


@dataclasses.dataclass(eq=False)
class Layer:
    flow: Dataflow
    kind: str
    eqns: list[Eqn]
    """The first is the one that it is named after."""
    inputs: list[Var]
    outputs: list[Var]
    """Empty for a layer that only picks among its input's elements, and so keeps their grid."""
    weights: int | None = None
    """Which operand of the first equation is constant."""
    scope: str = ""
    name: str = ""

    @property
    def multiply_adds(self) -> int:
        first = self.eqns[0]
        return int(first.outvars[0].aval.size * depth_of(first)) if kind(first) in PRODUCTS else 0

    @property
    def weight_count(self) -> int:
        return 0 if self.weights is None else int(self.eqns[0].invars[self.weights].aval.size)


class _Finder:
    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.layers: list[Layer] = []
        self.taken: set[Eqn] = set()
        self.statistics: set[Var] = set()  # made of reductions and constants alone
        self.after_weights: set[Var] = set()
        for eqn in flow.jaxpr.eqns:
            operands = flow.varying(eqn)
            is_derived = (kind(eqn) in ELEMENTWISE or is_view(eqn)) and self.statistics.issuperset(operands)
            if operands and (kind(eqn) in ("reduce_sum", "reduce_max") or is_derived):
                self.statistics.update(eqn.outvars)
            starts = kind(eqn) in PRODUCTS or self._is_embedding(eqn)
            if operands and (starts or self.after_weights.intersection(operands)):
                self.after_weights.update(var for var in eqn.outvars if is_float(var))

    def _add(self, layer: Layer) -> None:
        self.layers.append(layer)
        self.taken.update(layer.eqns)

    def is_open(self, eqn: Eqn) -> bool:
        return eqn not in self.taken and bool(self.flow.varying(eqn)) and all(map(is_float, eqn.outvars))

    # ---- What follows a layer's main op, and is folded into it

    def _is_by_channel(self, eqn: Eqn, var: Var, channels: int) -> bool:
        """Whether `eqn` scales or shifts `var` by constants, of which there are at most one for each channel."""
        if kind(eqn) not in _AFFINE or self.flow.varying(eqn) != [var] or eqn.outvars[0].aval.shape != var.aval.shape:
            return False
        first, second = eqn.invars
        other = second if first is var else first
        return (
            other is not var and self.flow.distinct_elements(other) <= channels and (kind(eqn) != "div" or first is var)
        )

    def _is_clamp(self, eqn: Eqn, var: Var) -> bool:
        bounds = [each for each in eqn.invars if each is not var]
        return kind(eqn) in _CLAMPS and all(
            self.flow.is_constant(b) and self.flow.distinct_elements(b) == 1 for b in bounds
        )

    def _with_tail(self, eqns: list[Eqn], var: Var, channels: int) -> Var:
        """Extends `eqns` with scales and shifts, then clamps such as a ReLU, and returns where that ends."""
        end, views = var, []
        while (eqn := self.flow.only_reader(var)) and self.is_open(eqn):
            if is_view(eqn) and eqn.outvars[0].aval.size == var.aval.size:
                views.append(eqn)
            elif self._is_by_channel(eqn, var, channels) or self._is_clamp(eqn, var):
                channels = 0 if kind(eqn) in _CLAMPS else channels
                eqns += [*views, eqn]
                end, views = eqn.outvars[0], []
            else:
                break
            var = eqn.outvars[0]
        return end

    # ---- An array that meets statistics of itself is one layer, whatever the formula, as in x / (x.std() + epsilon)

    def _meets_statistic(self, eqn: Eqn | None, kinds: tuple[str, ...]) -> bool:
        if eqn is None or kind(eqn) not in kinds:
            return False
        operands = self.flow.varying(eqn)
        return len(operands) == 2 and sum(var in self.statistics for var in operands) == 1

    def _goes_on_before(self, var: Var, eqns: list[Eqn]) -> bool:
        """Whether the one array that `eqns` read is itself the first half of a softmax or a norm."""
        maker = self.flow.maker(self.flow.before_views(var))
        if maker is None:
            return False
        is_masked_exp = kind(maker) == "select_n" and any(kind(self.flow.maker(v)) == "exp" for v in maker.invars)
        is_first_exp = kind(maker) in ("exp", "exp2") and not any(kind(eqn) in ("exp", "exp2") for eqn in eqns)
        return is_first_exp or is_masked_exp or self._meets_statistic(maker, ("sub",))

    def _ancestry(self, root: Eqn) -> tuple[list[Eqn], Var] | None:
        """The equations that make the operands of `root` from one array, and that array."""
        eqns, edge = [root], {var for var in self.flow.varying(root) if is_float(var)}
        while len(edge) > 1 or (edge and self._goes_on_before(next(iter(edge)), eqns)):
            eqn = max(filter(None, map(self.flow.maker, edge)), key=self.flow.position.__getitem__, default=None)
            is_inner = is_view(eqn) or kind(eqn) in ELEMENTWISE | {"reduce_sum", "reduce_max"}
            if eqn is None or not is_inner or eqn in self.taken or len(eqns) > _LARGEST_NORM:
                return None
            eqns.append(eqn)
            edge = (edge - set(eqn.outvars)) | {var for var in self.flow.varying(eqn) if is_float(var)}
        return (eqns, edge.pop()) if edge else None

    def _before_masking(self, eqns: list[Eqn], var: Var) -> Var:
        """Extends `eqns` back over the scale, bias and mask of a softmax, whose huge numbers no grid could hold."""
        while (eqn := self.flow.maker(var)) and eqn not in self.taken and set(self.flow.readers(var)) <= set(eqns):
            floats = [each for each in self.flow.varying(eqn) if is_float(each)]
            main = [each for each in floats if each in self.after_weights] or floats
            if len(main) > 1 and kind(eqn) in ("add", "sub"):  # a bias that is computed is the smaller of the two
                main = [each for each in main if self.flow.distinct_elements(each) == var.aval.size][:1]
            if var in self.flow.results or len(main) != 1 or not (is_view(eqn) or kind(eqn) in _AFFINE | {"select_n"}):
                break
            eqns.append(eqn)
            var = main[0]
        return var

    def find_normalizer(self, root: Eqn) -> None:
        found = self._ancestry(root) if self._meets_statistic(root, ("mul", "div", "sub")) else None
        if not found:
            return
        eqns, x = found
        kinds = set(map(kind, eqns))
        if kind(root) == "sub":
            if "log" in kinds:  # a log-softmax, which stays in floats
                self._before_masking(eqns, x)
                self.taken.update(eqns)
        elif kinds & {"exp", "exp2"}:
            self._add(Layer(self.flow, "softmax", eqns, [self._before_masking(eqns, x)], list(root.outvars)))
        elif kinds & {"sqrt", "rsqrt", "pow"}:
            self._add(Layer(self.flow, "norm", eqns, [x], [self._with_tail(eqns, root.outvars[0], x.aval.size)]))

    # ---- Layers with weights

    def _is_embedding(self, eqn: Eqn) -> bool:
        if kind(eqn) != "gather" or not self.flow.is_constant(table := eqn.invars[0]) or not is_float(table):
            return False
        return bool(table.aval.ndim == 2 and tuple(eqn.params["slice_sizes"]) == (1, table.aval.shape[1]))

    def find_weighted(self, eqn: Eqn) -> None:
        if self._is_embedding(eqn):
            self._add(Layer(self.flow, "embedding", [eqn], [], list(eqn.outvars), weights=0))
        if kind(eqn) not in PRODUCTS or not all(map(is_float, eqn.invars)) or not eqn.outvars[0].aval.size:
            return
        is_dot, y = kind(eqn) == "dot_general", eqn.outvars[0]
        positions = (1, 0) if is_dot else (1,)
        weights = next((i for i in positions if self.flow.is_constant(eqn.invars[i])), None)
        if weights is None:
            self._add(Layer(self.flow, "matmul" if is_dot else "conv", [eqn], self.flow.varying(eqn), [y]))
            return
        shape = eqn.invars[weights].aval.shape
        channels = math.prod(shape[axis] for axis in channel_axes(eqn, weights))
        eqns = [eqn]
        end = self._with_tail(eqns, y, channels)
        self._add(Layer(self.flow, "dense" if is_dot else "conv", eqns, self.flow.varying(eqn), [end], weights))

    # ---- The rest

    def _curve(self, first: Eqn) -> list[Eqn]:
        """`first`, and all elementwise arithmetic on its input, its results and single numbers that builds on it."""
        (x,) = self.flow.varying(first)
        eqns, known, pending = [], {x}, [x]
        while pending:
            for eqn in self.flow.readers(pending.pop()):
                is_pointwise = kind(eqn) in ELEMENTWISE or kind(eqn) in ("copy", "copy_p", "convert_element_type")
                numbers = [var for var in eqn.invars if self.flow.is_constant(var)]
                if not is_pointwise or eqn in self.taken or eqn in eqns or not known.issuperset(self.flow.varying(eqn)):
                    continue
                if all(self.flow.distinct_elements(var) == 1 for var in numbers):
                    eqns.append(eqn)
                    known.update(eqn.outvars)
                    pending += eqn.outvars
        return sorted(eqns, key=self.flow.position.__getitem__)

    def _find_curve(self, first: Eqn) -> bool:
        eqns = self._curve(first)
        if first not in eqns:
            return False
        (x,) = self.flow.varying(first)
        kinds = set(map(kind, eqns))
        divides = any(kind(eqn) == "div" and not self.flow.is_constant(eqn.invars[1]) for eqn in eqns)
        if kinds & _NEED_FLOATS or divides or not (x in self.after_weights or kinds & (_SQUASHING | _CLAMPS)):
            self.taken.update(eqns)
            return True
        made = [var for eqn in eqns for var in eqn.outvars if is_float(var)]
        outputs = [var for var in made if var in self.flow.results or not set(self.flow.readers(var)) <= set(eqns)]
        self._add(Layer(self.flow, "activation", eqns, [x], outputs))
        return True

    def find_other(self, eqn: Eqn) -> None:
        operands, eqns = self.flow.varying(eqn), [eqn]
        if not all(map(is_float, operands)) or is_view(eqn):
            return
        if kind(eqn) in ELEMENTWISE and len(operands) == 1 and self._find_curve(eqn):
            return
        y = eqn.outvars[0]
        is_live = bool(self.after_weights.intersection(operands))
        if kind(eqn) in _PICKS and (is_live or kind(eqn) == "reduce_window_max"):
            self._add(Layer(self.flow, "pool", eqns, operands, []))
        elif kind(eqn) in _SUMS and (is_live or kind(eqn) == "reduce_window_sum"):
            self._add(Layer(self.flow, "pool", eqns, operands, [self._with_tail(eqns, y, 1)]))
        elif (
            is_live
            and kind(eqn) in _AFFINE | {"max", "min"}
            and (kind(eqn) != "div" or self.flow.is_constant(eqn.invars[1]))
        ):
            end = self._with_tail(eqns, y, y.aval.size if len(operands) == 1 else 0)
            self._add(Layer(self.flow, kind(eqn), eqns, operands, [end]))


def channel_axes(product: Eqn, weights: int) -> list[int]:
    """The axes of the weights along which each index has a scale of its own."""
    if kind(product) == "gather":
        return [0]
    if kind(product) != "dot_general":
        return [product.params["dimension_numbers"].rhs_spec[0]]
    contracting, batch = (axes[weights] for axes in product.params["dimension_numbers"])
    return [axis for axis in range(product.invars[weights].aval.ndim) if axis not in (*contracting, *batch)]


def depth_of(product: Eqn) -> int:
    """How many terms each element of a product sums."""
    numbers, shape = product.params["dimension_numbers"], product.invars[1].aval.shape
    return int(
        math.prod(shape[axis] for axis in (numbers[0][1] if kind(product) == "dot_general" else numbers.rhs_spec[1:]))
    )


def scope_of(eqn: Eqn) -> str:
    """Without the transformations, as in "vmap(block)/dense"."""
    return "/".join(filter(None, re.sub(r"\w+\(|\)", "", str(eqn.source_info.name_stack)).split("/")))


def find_layers(flow: Dataflow, prefix: str) -> list[Layer]:
    """In the order of the program. A layer's name does not depend on the shapes that it is traced with."""
    finder = _Finder(flow)
    eqns = flow.jaxpr.eqns
    for find, order in (finder.find_weighted, eqns), (finder.find_normalizer, eqns[::-1]), (finder.find_other, eqns):
        for eqn in order:
            if eqn.outvars and finder.is_open(eqn):
                find(eqn)
    layers = sorted(finder.layers, key=lambda layer: flow.position[layer.eqns[0]])
    counts: collections.Counter[str] = collections.Counter()
    for layer in layers:
        layer.scope = (prefix + scope_of(layer.eqns[0])).rstrip("/")
        stem = f"{layer.scope}/{layer.kind}".lstrip("/")
        layer.name = f"{stem}_{counts[stem]}"
        counts[stem] += 1
    return layers
