"""GPTQ: rounds one feature's weights at a time, and moves those of the rest to make up for the error.

It minimises e @ H @ e for each channel's errors e, where H holds the second moments of the input. Here H is a diagonal
plus factors @ factors.T, so all that the features so far pass on is the sum of their errors along each factor.
"""

from typing import Any

import numpy as np

from jax_qnn._quantize.calibration import Features
from jax_qnn._quantize.matrices import Floats

# The bias is corrected for a feature's mean, but other inputs than the samples have other means.
UNCORRECTED_MEAN = 0.5
# Keeps a feature that hardly varied in the samples from being used to make up for large errors.
_DAMPING, _LEAST_OWN_VARIANCE = 0.05, 0.02
_LEAST_SPREAD = 0.01  # of its mean. A feature that is all but constant would make H singular
_BLOCK = 32  # features at a time


def _round_block(weights: Floats, steps: Floats, moments: Any, lowest: int, highest: int) -> Floats:
    """The levels of a few features' weights, [features, channels]."""
    upper = np.linalg.cholesky(np.linalg.inv(moments)).T
    shares = np.ascontiguousarray((upper / upper.diagonal()[:, None]).T, np.float32)
    levels, errors = np.empty_like(weights), np.empty_like(weights)
    for i, (row, step) in enumerate(zip(weights, steps, strict=True)):
        wanted = row - shares[i, :i] @ errors[:i]
        np.maximum(np.minimum(np.rint(wanted / step), highest), lowest, out=levels[i])
        errors[i] = wanted - levels[i] * step
    return levels


def _round_all(weights: Floats, steps: Floats, own: Any, factors: Any, lowest: int, highest: int) -> Floats:
    """The same for any number, with `own` on the diagonal of H."""
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(weights), _BLOCK)]
    # For each block, the cost of an error along the factors, once the later blocks have made up what they can.
    costs, cost = [], np.eye(factors.shape[1])
    for block in reversed(blocks):
        along = factors[block] @ cost
        moments = np.diag(own[block]) + along @ factors[block].T
        answer = np.linalg.solve(moments, along)
        costs.append((moments, answer.astype(np.float32)))
        cost = cost - along.T @ answer
    levels, carried = np.empty_like(weights), np.zeros((factors.shape[1], weights.shape[1]), np.float32)
    for block, (moments, answer) in zip(blocks, reversed(costs), strict=True):
        levels[block] = _round_block(weights[block] + answer @ carried, steps[block], moments, lowest, highest)
        carried += factors[block].T.astype(np.float32) @ (weights[block] - levels[block] * steps[block])
    return levels


def compensated_levels(weights: Floats, scales: Floats, features: Features, lowest: int, highest: int) -> Floats:
    """`weights`, `scales` and the result are [groups, channels, features, taps]."""
    assert features.loadings is not None
    groups, channels, _, taps = weights.shape
    mean, deviation = (np.repeat(each, taps).reshape(groups, -1) for each in (features.mean, features.deviation))
    typical = np.maximum(np.median(deviation, 1, keepdims=True), 1e-3 * deviation.max(1, keepdims=True))
    damped = np.sqrt(deviation**2 + _DAMPING * typical**2 + _LEAST_SPREAD**2 * mean**2 + 1e-30)
    factors = features.loadings * (deviation / damped).mean(0, dtype=np.float64)[:, None]
    own = np.maximum(1 - (factors**2).sum(1), _LEAST_OWN_VARIANCE)
    if groups == 1:
        factors = np.column_stack([factors, UNCORRECTED_MEAN * mean[0] / damped[0]])
    order = np.argsort(-damped.mean(0), kind="stable")  # the largest first, while most is left to make up for them
    sizes = (damped / damped.max(1, keepdims=True)).astype(np.float32)[:, None]
    rows, steps = (
        (x.reshape(groups, channels, -1) * sizes).reshape(groups * channels, -1).T[order] for x in (weights, scales)
    )
    levels = _round_all(rows, np.maximum(steps, 1e-37), own[order], factors[order], lowest, highest)
    return np.asarray(levels[np.argsort(order)].T.reshape(weights.shape))
