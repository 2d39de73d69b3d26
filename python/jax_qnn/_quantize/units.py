"""Finds the channels of a result that are on another scale than the rest, as scores are beside boxes in pixels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_LEAST_GAP = 12
_FEWEST_ROWS = 16
_MOST_GROUPS = 4
_MOST_LISTED_RUNS = 3


class Group(NamedTuple):
    axis: int
    members: np.ndarray[Any, np.dtype[np.bool_]]
    peak: float

    def of(self, array: Any) -> Any:
        return np.compress(self.members, array, self.axis)

    @property
    def subscript(self) -> str:
        """Such as "[..., 4:25]"."""
        edges = np.flatnonzero(np.diff(self.members, prepend=False, append=False)).reshape(-1, 2)
        runs = [f"{start}:{stop}" for start, stop in edges[:_MOST_LISTED_RUNS]]
        more = " and more" * (len(edges) > _MOST_LISTED_RUNS)
        return f"[{'...' if self.axis == -1 else ':'}, {' and '.join(runs)}{more}]"


def _groups_along(arrays: Sequence[Any], axis: int) -> list[Group]:
    count = arrays[0].shape[axis]
    if any(x.shape[axis] != count for x in arrays) or sum(x.size for x in arrays) < _FEWEST_ROWS * count:
        return []
    magnitudes = (np.abs(np.moveaxis(np.asarray(x, np.float32), axis, 0)).reshape(count, -1) for x in arrays)
    peaks = np.max([x.max(1, initial=0, where=x < np.inf) for x in magnitudes], 0)
    ranked = np.sort(peaks[peaks > 0])[::-1]
    tops = list(ranked[:1])
    for top in ranked[1:][ranked[:-1] / _LEAST_GAP > ranked[1:]][: _MOST_GROUPS - 1]:
        if not 0.25 < tops[-1] <= 1:  # those are probabilities, and so are the smaller ones
            tops.append(top)
    bottoms = [*tops[1:], -1]
    return [
        Group(axis, (peaks <= top) & (peaks > bottom), float(top)) for top, bottom in zip(tops, bottoms, strict=False)
    ]


def find_groups(arrays: Sequence[Any]) -> list[Group]:
    """From the largest scale down; none if all channels share one. `arrays` are one tensor's, for several samples."""
    ranks = {np.ndim(x) for x in arrays}
    axes = (-1, 1)[: min(ranks) - 1] if len(ranks) == 1 and min(ranks) and arrays[0].size else ()
    if ranks == {1}:
        axes = (-1,)
    return next((groups for axis in axes if len(groups := _groups_along(arrays, axis)) > 1), [])
