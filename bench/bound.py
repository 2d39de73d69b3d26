"""The fewest cycles that a workload could take on the NPU in float16, from its products as they are written."""

import math
from collections.abc import Iterator

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from bench.workloads import Workload
from jax_qnn._report import silicon

DDR_BYTES_PER_CYCLE = silicon.DDR_BYTES_PER_CYCLE
MULTIPLY_ADDS_PER_CYCLE = silicon.MULTIPLY_ADDS_PER_CYCLE["float"]
WEIGHT_BYTES = 2


def _products(jaxpr: Jaxpr, repeats: int = 1) -> Iterator[tuple[int, int]]:
    """Yield the multiply-adds and the weights of each. A right operand with no batch axis counts as weights."""
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        for inner in jaxprs_in_params(params):
            yield from _products(inner, repeats * (params["length"] if name == "scan" else 1))
        if name == "dot_general":
            (_, contracting), (_, batch) = params["dimension_numbers"]
            right = equation.invars[1].aval
            depth, weights = math.prod(right.shape[axis] for axis in contracting), 0 if batch else right.size
        elif name == "conv_general_dilated":
            right = equation.invars[1].aval
            depth, weights = right.size // right.shape[params["dimension_numbers"].rhs_spec[0]], right.size
        else:
            continue
        yield repeats * depth * equation.outvars[0].aval.size, repeats * weights


def least_cycles_of(jaxpr: Jaxpr) -> int:
    """Return the larger of the cycles to read the weights once, and to do the multiply-adds."""
    multiply_adds, weights = map(sum, zip(*_products(jaxpr), strict=True))
    return round(max(multiply_adds / MULTIPLY_ADDS_PER_CYCLE, weights * WEIGHT_BYTES / DDR_BYTES_PER_CYCLE))


def least_cycles(work: Workload) -> int:
    return least_cycles_of(jax.make_jaxpr(work.fn)(work.params, *work.inputs).jaxpr)
