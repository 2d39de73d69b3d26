"""Says so when quantizing has cost far more accuracy than is usual, with the layers to blame and what to do."""

from collections.abc import Collection, Mapping, Sequence

from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.schemes import SCHEMES, Schemes
from jax_qnn._quantize.trials import Cause, Trials

_WORK_TO_BLAME = 4e11
_LEAST_SHARE = 0.3  # of the error, for a layer to be named
_MOST_NAMED = 3


def _usual_error(scheme: str) -> float:
    """The most that a model which suits the scheme loses."""
    if SCHEMES[scheme].weight_bits == 4:
        return 0.3
    return 0.08 if SCHEMES[scheme].activation_bits == 8 else 0.05


def _causes(layers: Sequence[Layer], schemes: Schemes) -> list[Cause]:
    causes = []
    for scheme in dict.fromkeys(schemes.values()):
        own = [layer for layer in layers if schemes[layer.name] == scheme]
        if SCHEMES[scheme].weight_bits:
            causes.append(Cause(scheme, True, tuple(layer.name for layer in own if layer.weights is not None)))
        if SCHEMES[scheme].activation_bits:
            causes.append(Cause(scheme, False, tuple(layer.name for layer in own)))
    return causes


def _described(cause: Cause, error: float) -> str:
    names = cause.layers[0] if len(cause.layers) == 1 else f"{cause.layers[0]} to {cause.layers[-1]}"
    return f"the {'weights' if cause.of_weights else 'activations'} of {names} ({error:.0%} alone)"


def _finer(cause: Cause) -> str:
    """The first scheme that has more bits for what is to blame."""
    bits = "weight_bits" if cause.of_weights else "activation_bits"
    scheme = cause.scheme
    while getattr(SCHEMES[scheme], bits) == getattr(SCHEMES[cause.scheme], bits):
        scheme = str(SCHEMES[scheme].finer)
    return scheme


def collapse_warning(
    trials: Trials, layers: Sequence[Layer], schemes: Schemes, errors: Mapping[str, float], allowed: Collection[str]
) -> str | None:
    worst = max(errors, key=errors.__getitem__, default=None)
    usual = max(map(_usual_error, schemes.values()), default=0)
    if worst is None or errors[worst] <= usual:
        return None
    least = _LEAST_SHARE * min(errors[worst], 1)
    trials.put_worst_first(schemes)
    alone = trials.blame(_causes(layers, schemes), schemes, lambda _, error: error - least, _WORK_TO_BLAME)
    ranked = sorted(alone, key=alone.__getitem__, reverse=True)[:_MOST_NAMED]
    named = [cause for cause in ranked if alone[cause] > least] or ranked[:1]
    causes = ", ".join(_described(cause, alone[cause]) for cause in named)
    remedies = [f'scheme="auto", max_error={usual:g}']
    if all(len(cause.layers) == 1 and _finer(cause) in allowed for cause in named):
        overrides = ", ".join(f'"{cause.layers[0]}": "{_finer(cause)}"' for cause in reversed(named))
        remedies.append(f"overrides={{{overrides}}}")
    return (
        f"{worst} is {errors[worst]:.0%} off the float function's on the samples, by root mean square. "
        f"The largest causes are {causes}. Quantize with {', or '.join(remedies)}."
    )
