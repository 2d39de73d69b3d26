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
OFF_ON_A_TPU_TOO = "off on a TPU too"
ABOUT_AS_MANY = 0.75  # where both are lost, as in a solve that float32 itself gets wrong, either may have a few more


def as_bfloat16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


PLAIN_TPU = Arithmetic(np, lambda a, b: as_bfloat16(a) @ as_bfloat16(b))


def as_tpu(run):
    """Run 0 is exact. Each even run after it has the opposite errors of the one before."""
    rng = np.random.default_rng((run + 1) // 2)

    def rounded(x):
        error = as_bfloat16(x) - x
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


def allowance(stages, x, want):
    """The error that each element may have in any arithmetic."""
    if want.dtype.kind != "f":
        return margins(stages, x, want)
    if np.ptp(x) == 0:
        return PROMISED * magnitudes(want).max()
    return PROMISED * magnitudes(want) + ROUNDING * beside(want, np.median)


def wrong_elements(got, want, stages, x, allowed):
    """On a warm-up of one number a TPU rounds nothing, and so is no yardstick. Only a gross fault counts there."""
    errors, nowhere = errors_of(got, want), np.zeros(want.shape, bool)
    is_wrong, of_tpu = errors > allowed, np.zeros(want.shape)
    if want.dtype.kind == "f" and np.ptp(x) == 0 and np.isfinite(errors).all() and is_wrong.mean() < 0.1:
        return nowhere
    for run in range(1, MOST_RUNS + 1):
        if not is_wrong.any():
            break
        of_run = errors_of(run_stages(stages, as_tpu(run), x), want)
        of_tpu = np.maximum(of_tpu, of_run)
        is_wrong = errors > allowed + np.maximum(of_tpu, beside(of_tpu, np.mean))
        if 10 * is_wrong.sum() <= (of_run > allowed).sum():  # the TPU fails at far more elements, as at a pole
            return nowhere
    return is_wrong


def by_float16(stages, x):
    """How far the results move if each product and stage is off by float16's rounding, and a tiny bias is dropped."""
    want, moved, rng = run_stages(stages, as_tpu(0), x), 0.0, np.random.default_rng(0)

    def matmul(a, b):
        return (y := a @ b) * np.float32(1 + 2.0**-10 * rng.uniform(-1, 1, y.shape))

    for run in range(MOST_RUNS):
        y = x
        for stage in stages:
            y = run_stages([stage], Arithmetic(np, matmul), y)
            if y.dtype.kind != "f":
                continue
            error = 2.0**-10 * abs(y) + 2.0**-24 + (2e-5 if 0 < stage.settings.get("bias", 0) < 2e-5 else 0)
            y = np.float32(y + error * ((-1) ** run if run < 2 else rng.uniform(-1, 1, y.shape)))
            y = np.where(abs(y) < 65504, y.astype(np.float16), y) if stage is not stages[-1] else y  # so sums can be 0
        moved = np.maximum(moved, errors_of(y, want))
    return moved


def verdict(got, stages, x):
    """None if `got` is right. Otherwise what is wrong, or OFF_ON_A_TPU_TOO.

    Which elements rounding spoils next to a pole is chance. So that is the verdict where float16's rounding explains
    them, and a plain TPU has about as many spoilt in the same call.
    """
    with np.errstate(all="ignore"):
        want = run_stages(stages, as_tpu(0), x)
        allowed = allowance(stages, x, want) + np.finfo(np.float32).tiny
        is_wrong = wrong_elements(got, want, stages, x, allowed)
        if not is_wrong.any():
            return None
        worst = np.argmax(np.where(is_wrong, errors_of(got, want), 0))
        fault = f"{is_wrong.sum()} of {want.size} are wrong, such as {got.flat[worst]:.6g} for {want.flat[worst]:.6g}"
        if wrong_elements(got, want, stages, x, allowed + by_float16(stages, x)).any():
            return f"WRONG: {fault}"
        on_tpu, here = ((errors_of(y, want) > allowed).sum() for y in (run_stages(stages, PLAIN_TPU, x), got))
    return OFF_ON_A_TPU_TOO if on_tpu >= ABOUT_AS_MANY * here else f"WRONG: by float16's rounding, {fault}"
