"""The judge of the accuracy fuzzer: each element is held to the error of an emulated TPU on the same program.

It shares no code with the product's verification, and computes in NumPy.
"""

import ml_dtypes
import numpy as np

from differential.stages import Arithmetic, run_stages

PROMISED = 0.05  # of an element's own magnitude
ROUNDING = 2.0**-8  # bfloat16's, which an element is allowed of its neighbours' magnitude
GAIN = 4  # times a TPU's rounding error
# One run of a TPU is right at many an element by chance. So it runs again, with other signs on the same errors.
MOST_RUNS = 24


def as_tpu(run):
    """Run 0 is exact. Each even run after it has the opposite errors of the one before."""
    rng = np.random.default_rng((run + 1) // 2)

    def rounded(x):
        error = x.astype(ml_dtypes.bfloat16).astype(np.float32) - x
        gains = np.float32(GAIN * (-1) ** run) * (2 * rng.integers(0, 2, x.shape, np.int8) - 1)
        return np.where(np.isfinite(error), x + gains * error, x)

    return Arithmetic(np, (lambda a, b: rounded(a) @ rounded(b)) if run else np.matmul)


def errors_of(got, want):
    """0 where NaNs or infinities agree, and infinite where they do not."""
    got, want = got.astype(np.float64), want.astype(np.float64)
    is_same = (got == want) | (np.isnan(got) & np.isnan(want))
    return np.where(is_same, 0, np.nan_to_num(abs(got - want), nan=np.inf, posinf=np.inf))


def magnitudes(values):
    return np.nan_to_num(abs(values.astype(np.float64)), posinf=0)


def beside(values, statistic):
    """For each element, a statistic of the magnitudes in its row or in its column, whichever is smaller."""
    table = np.atleast_2d(magnitudes(values))
    return np.minimum(*(statistic(table, axis=axis, keepdims=True) for axis in (0, 1))).reshape(values.shape)


def margins(stages, x, want):
    """How far a comparison, a cast or an argmax at the end moves when its operand is off by one rounding."""
    operand = run_stages(stages[:-1], as_tpu(0), x)
    margin = ROUNDING * np.maximum(abs(operand), beside(operand, np.median))
    margin = np.where(operand == operand.max(-1, keepdims=True), -margin, margin)
    return np.maximum(*(errors_of(run_stages(stages[-1:], as_tpu(0), operand + m), want) for m in (margin, -margin)))


def fault_in(got, stages, x, least_error=0.0):
    """None if `got` is right. On a warm-up of one number a TPU rounds nothing, so that is held to its largest result."""
    with np.errstate(all="ignore"):
        want = run_stages(stages, as_tpu(0), x)
        errors, size = errors_of(got, want), magnitudes(want)
        if want.dtype.kind != "f":
            allowed = margins(stages, x, want)
        elif np.ptp(x) == 0:
            allowed = PROMISED * size.max()
        else:
            allowed = PROMISED * size + ROUNDING * beside(want, np.median)
        allowed = allowed + max(least_error, np.finfo(np.float32).tiny)
        is_wrong, of_tpu = errors > allowed, np.zeros(want.shape)
        for run in range(1, MOST_RUNS + 1):
            if not is_wrong.any():
                return None
            of_tpu = np.maximum(of_tpu, errors_of(run_stages(stages, as_tpu(run), x), want))
            is_wrong = errors > allowed + np.maximum(of_tpu, beside(of_tpu, np.mean))
    # An element that the TPU gets wrong too, as at a jump or a pole, has no right value.
    is_wrong &= of_tpu <= np.maximum(allowed, size / 2)
    worst = np.argmax(np.where(is_wrong, errors, 0))
    example = f"{got.flat[worst]:.6g} for {want.flat[worst]:.6g}"
    return f"{is_wrong.sum()} of {want.size} are wrong, such as {example}" if is_wrong.any() else None
