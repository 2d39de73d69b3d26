"""The judge of the accuracy fuzzer: each element is held to the error of an emulated TPU on the same program.

It shares no code with the product's verification, and computes in NumPy.
"""

import ml_dtypes
import numpy as np

from differential.stages import Arithmetic, run_stages

# What is right in any case: a share of an element's own magnitude, and one rounding to bfloat16 of its neighbours'.
OWN_ERROR, ROUNDING = 0.02, 2.0**-8
# The TPU's rounding error, eightfold and with both signs on each operand. One run of a TPU is right at many an element
# by chance, and these four hardly ever are.
GAINS = (8, 8), (-8, -8), (8, -8), (-8, 8)


def with_rounding(x, gain):
    return np.where(np.isfinite(x), x + gain * (x.astype(ml_dtypes.bfloat16).astype(np.float32) - x), x)


def as_tpu(gains):
    return Arithmetic(np, lambda a, b: with_rounding(a, gains[0]) @ with_rounding(b, gains[1]))


def errors_of(got, want):
    """0 where NaNs or infinities agree, and infinite where they do not."""
    is_same = (got == want) | (np.isnan(got) & np.isnan(want))
    return np.where(is_same, 0, np.nan_to_num(abs(got - want), nan=np.inf, posinf=np.inf))


def beside(values, statistic):
    """For each element, a statistic of its row or of its column, whichever is smaller."""
    table = np.atleast_2d(np.where(np.isfinite(values), abs(values), 0))
    return np.minimum(*(statistic(table, axis=axis, keepdims=True) for axis in (0, 1))).reshape(values.shape)


def within_margin(stages, x):
    """What a comparison, a cast or an argmax at the end gives when its operand is off by one rounding."""
    exact = as_tpu((0, 0))
    operand = run_stages(stages[:-1], exact, x)
    margin = ROUNDING * np.maximum(abs(operand), beside(operand, np.median))
    is_top = operand == operand.max(-1, keepdims=True)
    return [run_stages(stages[-1:], exact, operand + sign * np.where(is_top, -margin, margin)) for sign in (1, -1)]


def fault_in(got, stages, x):
    """None if `got` is right."""
    with np.errstate(all="ignore"):
        want = run_stages(stages, as_tpu((0, 0)), x)
        is_discrete, want = want.dtype.kind != "f", want.astype(np.float64)
        errors = errors_of(got.astype(np.float64), want)
        own = 0 if is_discrete else OWN_ERROR * np.nan_to_num(abs(want), posinf=0) + ROUNDING * beside(want, np.median)
        own += np.finfo(np.float32).tiny
        if (errors <= own).all():
            return None
        runs = [run_stages(stages, as_tpu(gains), x) for gains in GAINS]
        runs += within_margin(stages, x) if is_discrete else []
        of_tpu = np.max([errors_of(run.astype(np.float64), want) for run in runs], 0)
    usual = beside(of_tpu, np.mean)
    is_wrong = errors > own + np.maximum(of_tpu, usual)
    # At a jump or a pole, even four runs miss one in a hundred of the elements that are at risk.
    if 100 * is_wrong.sum() <= (of_tpu > own + usual).sum():
        return None
    worst = np.argmax(np.where(is_wrong, errors, 0))
    return f"{is_wrong.sum()} of {want.size} are wrong, such as {got.flat[worst]:.6g} for {want.flat[worst]:.6g}"
