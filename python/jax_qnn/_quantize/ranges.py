"""Chooses the range of a tensor from the values that stream by, in constant memory."""

import heapq
import itertools
import math
from typing import Any

import numpy as np

from jax_qnn._quantize.calibration import Range

METHODS = ("mse", "minmax", "percentile")

# A value's bin is the leading bits of its float32, so bins are 3% wide at every magnitude and never need moving.
_DROPPED_BITS = 18
_BINS_PER_SIGN = 1 << (31 - _DROPPED_BITS)
_FINITE_BINS = 0x7F800000 >> _DROPPED_BITS
_EDGES = (np.arange(_FINITE_BINS, dtype=np.uint32) << _DROPPED_BITS).view(np.float32).astype(np.float64)
_TOPS = np.append(_EDGES[1:], _EDGES[-1])
_CENTRES = (_EDGES + _TOPS) / 2

_TRIED_SHARES = np.geomspace(1, 1 / 32, 61)
# Sixteen bits can spare some for values beyond all that the samples had.
_HEADROOM = 1.5
# One vector for each sample, as after a global pool, tells little of the largest values. Such a tensor gets more, if
# its median keeps enough levels. Others do not, since the NPU's kernels are a few levels off.
_HEADROOM_OF_VECTORS, _LEVELS_OF_THE_MEDIAN = 4, 512
# The residual stream of a language model has one huge entry, much the same in every text, which leaves the others a few
# levels each. A peak that so many samples come within this factor of gets no more room than that.
_HEADROOM_OF_A_STEADY_PEAK, _SAMPLES_AT_A_STEADY_PEAK, _FEW_LEVELS = 1.1, 4, 16
_MOST_COUNTED = 1 << 20  # values of one array

Counts = np.ndarray[Any, Any]


def _clipping_errors(counts: Counts, bounds: Counts) -> Counts:
    """For each bound, the squared error of clipping magnitudes to it."""
    filled = np.flatnonzero(counts)
    excess = np.maximum(np.minimum(_CENTRES[filled], bounds.max()) - bounds[:, None], 0)
    return np.asarray(excess**2 @ counts[filled])


def _bound_above(counts: Counts, allowed: float) -> float:
    """The least bound that at most `allowed` of the magnitudes exceed."""
    beyond = np.flatnonzero(np.cumsum(counts[::-1])[::-1] > allowed)
    return float(_TOPS[beyond[-1]]) if beyond.size else 0.0


class Histogram:
    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._has_only_vectors = True
        self._peaks: list[float] = []  # the largest magnitudes of a few samples
        self._counts = np.zeros((2, _BINS_PER_SIGN), np.int64)

    def add(self, values: Any) -> bool:
        """False if a value is not finite."""
        flat = np.ascontiguousarray(values, np.float32).reshape(-1)
        low, high = float(flat.min(initial=0)), float(flat.max(initial=0))
        if not np.isfinite(high - low):
            return False
        self._has_only_vectors &= flat.size == max(np.shape(values), default=1)
        self.low, self.high = min(self.low, low), max(self.high, high)
        self._peaks = heapq.nlargest(_SAMPLES_AT_A_STEADY_PEAK, [*self._peaks, max(high, -low)])
        step = next(n for n in itertools.count(flat.size // _MOST_COUNTED or 1) if math.gcd(n, flat.size or 1) == 1)
        bins = flat[::step].view(np.uint32) >> _DROPPED_BITS  # such a step visits every channel
        self._counts += step * np.bincount(bins, minlength=self._counts.size).reshape(self._counts.shape)
        return True

    def _least_error(self, bits: int) -> Range:
        """Weighs what is lost by clipping against the coarser steps of a wider range. Zeros cost nothing."""
        positive, negative = self._counts[:, :_FINITE_BINS]
        lows, highs = -self.low * _TRIED_SHARES, self.high * _TRIED_SHARES
        steps = (lows[:, None] + highs) / (2**bits - 1)
        errors = steps**2 / 12 * self._counts[:, 1:].sum()
        errors += _clipping_errors(negative, lows)[:, None] + _clipping_errors(positive, highs)
        i, j = np.unravel_index(errors.argmin(), errors.shape)
        return -float(lows[i]), float(highs[j])

    def _percentile(self, percentile: float) -> Range:
        positive, negative = self._counts[:, :_FINITE_BINS]
        allowed = self._counts.sum() * (1 - percentile / 100)
        low, high = max(self.low, -_bound_above(negative, allowed)), min(self.high, _bound_above(positive, allowed))
        return (low, high) if high - low > 1e-30 else (self.low, self.high)

    def _headroom(self) -> float:
        magnitudes = self._counts.sum(0)[:_FINITE_BINS]
        if self.high == self.low:
            return _HEADROOM
        levels = _bound_above(magnitudes, magnitudes[1:].sum() / 2) / self._peaks[0] * 2**15
        if self._has_only_vectors:
            return min(max(levels / _LEVELS_OF_THE_MEDIAN, _HEADROOM), _HEADROOM_OF_VECTORS)
        near_peak = sum(peak * _HEADROOM_OF_A_STEADY_PEAK >= self._peaks[0] for peak in self._peaks)
        is_crowded = levels < _FEW_LEVELS and near_peak == _SAMPLES_AT_A_STEADY_PEAK
        return _HEADROOM_OF_A_STEADY_PEAK if is_crowded else _HEADROOM

    def range(self, method: str, bits: int, percentile: float, is_result: bool) -> Range:
        """The largest values of a result, such as the top logit, are what it is computed for, so "mse" keeps them."""
        if method == "percentile":
            low, high = self._percentile(percentile)
        elif method == "mse" and bits == 16:
            low, high = self.low * self._headroom(), self.high * self._headroom()
        elif method == "mse" and not is_result:
            low, high = self._least_error(bits)
        else:
            low, high = self.low, self.high
        return float(f"{low:.7g}") + 0.0, float(f"{high:.7g}")
