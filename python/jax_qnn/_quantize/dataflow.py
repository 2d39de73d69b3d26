"""Who makes and who reads each variable of a flat jaxpr, and the values of its constants."""

import collections
import contextlib
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jax_qnn._internals.backends import PLATFORM
from jax_qnn._quantize.flatten import apply, is_float

Var = Any  # a variable of the jaxpr or, where it is read, a literal
Eqn = Any  # JAX does not declare the shapes and types of its variables

# These keep every element of their one operand.
VIEWS = frozenset(
    {"reshape", "transpose", "broadcast_in_dim", "squeeze", "convert_element_type", "copy", "copy_p", "stop_gradient"}
    | {"name", "sharding_constraint", "device_put"}
)
# These keep some of them.
SELECTIONS = frozenset({"slice", "split", "dynamic_slice", "rev", "unstack"})

# Weights mostly reach their product through these, which JAX would compile one by one.
_IN_NUMPY: dict[str, Callable[[Any, Eqn], Any]] = {
    "transpose": lambda x, eqn: x.transpose(eqn.params["permutation"]),
    "reshape": lambda x, eqn: x.transpose(eqn.params["dimensions"] or range(x.ndim)).reshape(eqn.params["new_sizes"]),
    "squeeze": lambda x, eqn: x.squeeze(eqn.params["dimensions"]),
    "convert_element_type": lambda x, eqn: x.astype(eqn.params["new_dtype"], copy=False),
    "device_put": lambda x, _: x,
    "slice": lambda x, eqn: x[
        tuple(
            map(slice, eqn.params["start_indices"], eqn.params["limit_indices"], eqn.params["strides"] or [1] * x.ndim)
        )
    ],
}


def off_the_npu() -> Any:
    """Where the NPU is JAX's default device, moves work to the CPU, since a reference must not be rounded."""
    default = jax.config.jax_default_device
    if (getattr(default, "platform", default) or jax.default_backend()) == PLATFORM:
        with contextlib.suppress(RuntimeError):
            return jax.default_device(jax.devices("cpu")[0])
    return contextlib.nullcontext()


def kind(eqn: Eqn | None) -> str:
    return eqn.primitive.name if eqn else ""


def is_view(eqn: Eqn | None) -> bool:
    return (
        eqn is not None
        and kind(eqn) in VIEWS
        and len(eqn.invars) == 1
        and is_float(eqn.invars[0])
        and is_float(eqn.outvars[0])
    )


class Dataflow:
    def __init__(self, closed: Any) -> None:
        self.jaxpr = closed.jaxpr
        self.constants = dict(zip(self.jaxpr.constvars, closed.consts, strict=True))
        self.results = {var for var in self.jaxpr.outvars if not isinstance(var, core.Literal)}
        self.position = {eqn: i for i, eqn in enumerate(self.jaxpr.eqns)}
        self._makers: dict[Var, Eqn] = {}
        self._readers: dict[Var, list[Eqn]] = collections.defaultdict(list)
        self._varying = set(self.jaxpr.invars)
        self._traced = {var for var, value in self.constants.items() if isinstance(value, jax.core.Tracer)}
        for eqn in self.jaxpr.eqns:
            operands = self.varying(eqn)
            if any(self.is_constant(var) and not self.is_known(var) for var in eqn.invars):
                self._traced.update(eqn.outvars)
            for var in operands:
                self._readers[var].append(eqn)
            self._makers.update(dict.fromkeys(eqn.outvars, eqn))
            if operands or eqn.effects:
                self._varying.update(eqn.outvars)

    def is_constant(self, var: Var) -> bool:
        return isinstance(var, core.Literal) or var not in self._varying

    def is_known(self, var: Var) -> bool:
        """Whether it is a constant with a value. Frozen arguments are constants too, but have none while JAX traces."""
        return isinstance(var, core.Literal) or (var not in self._varying and var not in self._traced)

    @property
    def has_traced_constants(self) -> bool:
        return bool(self._traced)

    def varying(self, eqn: Eqn) -> list[Var]:
        """The operands that are not constant, each once."""
        return list(dict.fromkeys(var for var in eqn.invars if not self.is_constant(var)))

    def maker(self, var: Var) -> Eqn | None:
        return None if isinstance(var, core.Literal) else self._makers.get(var)

    def readers(self, var: Var) -> list[Eqn]:
        return self._readers[var]

    def only_reader(self, var: Var) -> Eqn | None:
        readers = self._readers[var]
        return readers[0] if len(readers) == 1 and var not in self.results else None

    def before_views(self, var: Var) -> Var:
        while (eqn := self.maker(var)) and is_view(eqn):
            var = eqn.invars[0]
        return var

    def distinct_elements(self, var: Var) -> int:
        """How many elements `var` has, not counting those that a broadcast repeats."""
        return int(self.before_views(var).aval.size)

    def limits(self, var: Var) -> tuple[float, float]:
        """What the clamps that make `var` confine it to, such as 0 and 6 after a ReLU6."""
        eqn = self.maker(self.before_views(var))
        if eqn is None or kind(eqn) not in ("max", "min", "clamp") or len(operands := self.varying(eqn)) != 1:
            return -math.inf, math.inf
        low, high = self.limits(operands[0])
        constants = [(i, self.evaluate(each)) for i, each in enumerate(eqn.invars) if self.is_known(each)]
        for position, bound in constants:
            if kind(eqn) == "max" or (kind(eqn) == "clamp" and position == 0):
                low, high = max(low, float(bound.min())), max(high, float(bound.max()))
            elif kind(eqn) == "min" or position == 2:
                low, high = min(low, float(bound.min())), min(high, float(bound.max()))
        return low, high

    def is_made_of_indices(self, var: Var) -> bool:
        """Whether a constant is computed from iotas and single numbers alone, so that nothing in it was learned."""
        eqns, pending = set(), [var]
        while pending:
            eqn = self.maker(var := pending.pop())
            if eqn is None and var.aval.size > 1:
                return False
            if eqn and eqn not in eqns:
                eqns.add(eqn)
                pending += eqn.invars
        return any(kind(eqn) == "iota" for eqn in eqns)

    def number(self, var: Var) -> float | None:
        """The one number that a known constant holds in all its elements, if it is a broadcast of that."""
        source = self.before_views(var)
        return float(self.evaluate(source).item()) if self.is_known(var) and source.aval.size == 1 else None

    def value(self, var: Var) -> Any:
        """That of any constant: a tracer, unless it is known."""
        is_plain = self.is_known(var) and isinstance(var.aval.dtype, np.dtype)
        return self.evaluate(var) if is_plain else self._compute(var, {})

    def evaluate(self, var: Var) -> np.ndarray[Any, Any]:
        """The value of a known constant."""
        eqn = self.maker(var)
        if eqn is None:
            return np.asarray(var.val if isinstance(var, core.Literal) else self.constants[var], var.aval.dtype)
        if kind(eqn) in _IN_NUMPY and len(eqn.invars) == 1 and is_float(eqn.invars[0]) and is_float(var):
            return np.asarray(_IN_NUMPY[kind(eqn)](self.evaluate(eqn.invars[0]), eqn))
        with jax.ensure_compile_time_eval(), off_the_npu():
            return np.asarray(self._compute(var, {}))

    def _compute(self, var: Var, known: dict[Var, Any]) -> Any:
        eqn = self.maker(var)
        if eqn is None:
            return var.val if isinstance(var, core.Literal) else self.constants[var]
        if var not in known:
            known.update(zip(eqn.outvars, apply(eqn, [self._compute(each, known) for each in eqn.invars]), strict=True))
        return known[var]
