"""Mixed precision: which scheme each layer gets."""

import fnmatch
import math
from collections.abc import Callable, Collection, Mapping, Sequence

from jax_qnn._quantize.calibration import Calibration
from jax_qnn._quantize.layers import Layer, depth_of
from jax_qnn._quantize.model import Model
from jax_qnn._quantize.schemes import AUTO, FLOAT, SCHEMES, Schemes, scheme_name
from jax_qnn._quantize.search import Search, estimated_cycles
from jax_qnn._quantize.trials import Trials
from jax_qnn._quantize.weights import WIDE_LAYER

_MOST_LISTED_NAMES = 20
_LARGEST_SHARE_OF_A_HEAD = 1 / 3  # of the weights that a call reads
_LEAST_GAIN_FROM_4_BITS = 0.75
_FEWEST_ROWS_FOR_4_BITS = 256  # with fewer, the rounding fits the samples, and their error says little of other inputs
# The search has seen its samples twice, once to calibrate, and it picks what did well on them.
_MARGIN = 0.9
# The error of a few numbers, such as two logits, comes mostly from rare inputs, and so is known far less well.
_SPREAD = 6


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


def _head(layers: Sequence[Layer]) -> Layer | None:
    """The logits of a vocabulary lose the most in 4 bits. It is None where 8 would add much to the cost of a step."""
    dense = [layer for layer in layers if layer.kind == "dense"]
    if not dense or dense[-1].weight_count < WIDE_LAYER * depth_of(dense[-1].eqns[0]):
        return None
    return (
        dense[-1] if dense[-1].weight_count <= _LARGEST_SHARE_OF_A_HEAD * sum(x.weight_count for x in dense) else None
    )


def unseen_layers(model: Model, calibration: Calibration) -> list[Layer]:
    """Those in loops and branches that the calibration knows nothing of."""
    inner = [layer for layer in model.layers if layer.flow is not model.flow] if calibration.samples else []
    return [x for x in inner if any(model.tensor_of[var] not in calibration.ranges for var in (*x.inputs, *x.outputs))]


def fixed_schemes(model: Model, calibration: Calibration, overrides: Mapping[str, str]) -> Schemes:
    """Those that `max_error` leaves alone."""
    exact = [layer for layer in model.layers if layer.name in calibration.float_layers]
    return overridden(model.layers, overrides) | {x.name: FLOAT for x in (*exact, *unseen_layers(model, calibration))}


def schemes_of(model: Model, calibration: Calibration, scheme: str, overrides: Mapping[str, str]) -> Schemes:
    schemes = dict.fromkeys((layer.name for layer in model.layers), "w8a16" if scheme == AUTO else scheme)
    has_4_bits = scheme != AUTO and SCHEMES[scheme].weight_bits == 4
    if has_4_bits and calibration.has_blocks and (head := _head(model.layers)):
        schemes[head.name] = str(SCHEMES[scheme].finer)
    raised = {name: scheme_name(each) for name, each in calibration.raised.get(scheme, {}).items() if name in schemes}
    return schemes | raised | fixed_schemes(model, calibration, overrides)


def _ladder(layer: Layer, scheme: str, allowed: Collection[str]) -> list[str]:
    ladder = [scheme]
    while SCHEMES[ladder[-1]].finer in allowed and (layer.weights is not None or SCHEMES[scheme].activation_bits):
        ladder.append(str(SCHEMES[ladder[-1]].finer))
    return ladder


def _unmet(max_error: float, error: float) -> ValueError:
    return ValueError(
        f"max_error={max_error:g} cannot be met: the error is {error:.3g} with every layer as fine as the overrides "
        "and the chip allow"
    )


def raised_schemes(
    trials: Trials,
    layers: Sequence[Layer],
    schemes: Schemes,
    fixed: Schemes,
    allowed: Collection[str],
    max_error: float,
) -> Schemes:
    """`schemes`, or finer ones for as few cycles as will meet the target."""
    if trials.error(schemes) <= max_error:
        return schemes
    choices = {x.name: [fixed[x.name]] if x.name in fixed else _ladder(x, schemes[x.name], allowed) for x in layers}
    found, error = Search(trials, layers, choices, max_error).best(choices, minds_conversions=False)
    if error > max_error:
        raise _unmet(max_error, error)
    return found


def _pays_in_4_bits(layers: Sequence[Layer], narrow: str, wide: str) -> bool:
    """They do only where reading the weights takes the time."""
    cycles = [sum(estimated_cycles(layer, scheme) for layer in layers) for scheme in (narrow, wide)]
    return cycles[0] < _LEAST_GAIN_FROM_4_BITS * cycles[1]


def _automatic_choices(layer: Layer, samples: int, allowed: Collection[str]) -> list[str]:
    """Float activations beside integer weights are never the quickest."""
    is_well_known = layer.multiply_adds * samples >= _FEWEST_ROWS_FOR_4_BITS * layer.weight_count
    pairs = (("w4a8", "w8a8"), ("w4a16", "w8a16")) if is_well_known else ()
    narrow = [a for a, b in pairs if _pays_in_4_bits([layer], a, b)]
    return [scheme for scheme in (*narrow, "w8a8", "w8a16", FLOAT) if scheme in allowed]


def automatic_schemes(
    trials: Trials,
    layers: Sequence[Layer],
    samples: int,
    fixed: Schemes,
    allowed: Collection[str],
    max_error: float,
    price: Callable[[Schemes], float],
) -> Schemes:
    """Of the best mix, the best with 16-bit activations alone and plain floats, the one that `price` finds cheapest."""
    if not _pays_in_4_bits(layers, "w4a16", "w8a16"):
        allowed = [scheme for scheme in allowed if SCHEMES[scheme].weight_bits != 4]
    every = {x.name: [fixed[x.name]] if x.name in fixed else _automatic_choices(x, samples, allowed) for x in layers}
    wide = {name: [x for x in each if SCHEMES[x].activation_bits != 8] or each for name, each in every.items()}
    margin = min(_MARGIN, 1 / (1 + _SPREAD / math.sqrt(trials.count_of_numbers())))
    search = Search(trials, layers, every, margin * max_error)
    found = [search.best(every, minds_conversions=True)]
    if len({SCHEMES[scheme].activation_bits for name, scheme in found[0][0].items() if name not in fixed}) > 1:
        found.append(search.best(wide, minds_conversions=True))
    if FLOAT in allowed:
        floats = dict.fromkeys(every, FLOAT) | fixed
        found.append((floats, trials.error(floats) if fixed else 0))
    good = list({tuple(schemes.values()): schemes for schemes, error in found if error <= max_error}.values())
    if not good:
        raise _unmet(max_error, min(error for _, error in found))
    return min(good, key=price) if len(good) > 1 else good[0]
