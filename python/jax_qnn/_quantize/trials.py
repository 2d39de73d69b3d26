"""Measures the error of a choice of schemes on some samples, and finds the layers that cause it."""

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_qnn._quantize.exact import has_fills, is_fill
from jax_qnn._quantize.flatten import is_float
from jax_qnn._quantize.model import Model
from jax_qnn._quantize.observe import Kept
from jax_qnn._quantize.rounding import Rounding
from jax_qnn._quantize.schemes import Schemes
from jax_qnn._quantize.units import Group, find_groups

_MOST_SAMPLES_TO_BLAME = 4
_TRIALS_TO_AFFORD = 300  # before a trial takes more than one sample


class _Part(NamedTuple):
    """A result, or those of its channels that share a scale."""

    name: str
    position: int
    group: Group | None


class Cause(NamedTuple):
    """The rounding of some neighbouring layers to `scheme`: of their weights, or else of the tensors that they make."""

    scheme: str
    of_weights: bool
    layers: tuple[str, ...]


def _visible(want: Any) -> Any:
    """Which elements count. A mask's fills, which are huge and nearly all alike, would hide the error of the rest."""
    finite = np.isfinite(want)
    if not has_fills(want[finite]):
        return finite
    huge = want[finite & is_fill(want)]
    return finite & ~is_fill(want) if np.ptp(huge) < 0.01 * np.abs(huge).max() else finite


def _parts(samples: Sequence[Kept]) -> Iterator[_Part]:
    model = samples[0].simulator.model
    paths = jax.tree.leaves_with_path(jax.tree.unflatten(model.result_structure, range(len(samples[0].results))))
    for path, position in paths:
        if is_float(model.flow.jaxpr.outvars[position]):
            name = f"output{jax.tree_util.keystr(path)}"
            arrays = (np.asarray(sample.results[position], np.float32) for sample in samples)
            groups = find_groups([np.where(_visible(x), x, 0) for x in arrays])
            yield from [_Part(name + each.subscript, position, each) for each in groups] or [
                _Part(name, position, None)
            ]


class Trials:
    def __init__(
        self, samples: Sequence[Kept], rounding_of: Callable[[Model], Rounding], on_trial: Callable[[], Any]
    ) -> None:
        alike = samples[0].simulator.model.result_structure
        self._samples = [sample for sample in samples if sample.simulator.model.result_structure == alike]
        self._rounding_of, self._on_trial = rounding_of, on_trial
        self.parts = list(_parts(self._samples))
        self._work = max(sample.simulator.work for sample in self._samples)

    def errors(
        self,
        schemes: Mapping[str, str],
        activations: Collection[str] | None = None,
        weights: Collection[str] | None = None,
        samples: Sequence[Kept] | None = None,
    ) -> dict[str, float]:
        """Of each part, by root mean square, relative to that part's. The middle two are as in `Simulator.setting`."""
        samples, sums = samples or self._samples, np.zeros((len(self.parts), 2))
        simulators = dict.fromkeys(sample.simulator for sample in samples)
        settings = {x: x.setting(self._rounding_of(x.model), schemes, activations, weights) for x in simulators}
        for sample in samples:
            results = sample.simulator.run(settings[sample.simulator], sample.leaves)
            for part, total in zip(self.parts, sums, strict=True):
                got, want = (np.asarray(each[part.position], np.float64) for each in (results, sample.results))
                if part.group:
                    got, want = part.group.of(got), part.group.of(want)
                visible = _visible(want)
                total += np.square(got[visible] - want[visible]).sum(), np.square(want[visible]).sum()
        self._on_trial()
        errors = np.nan_to_num(np.sqrt(sums[:, 0] / np.maximum(sums[:, 1], 1e-60)), nan=math.inf, posinf=math.inf)
        return {part.name: float(error) for part, error in zip(self.parts, errors, strict=True)}

    def count_of_numbers(self) -> int:
        """Of the smallest result, over all samples."""
        return max(min(sum(np.size(x.results[part.position]) for x in self._samples) for part in self.parts), 1)

    def put_worst_first(self, schemes: Mapping[str, str]) -> None:
        """`blame` takes only the first few samples, and one alone may be what has collapsed."""
        self._samples = sorted(self._samples, key=lambda sample: -max(self.errors(schemes, samples=[sample]).values()))

    def error(self, schemes: Mapping[str, str]) -> float:
        return max(self.errors(schemes).values(), default=0.0)

    def blame(
        self, causes: Sequence[Cause], others: Schemes, priority: Callable[[Cause, float], float], work: float
    ) -> dict[Cause, float]:
        """The error that each of `causes` gives alone, in pieces. `others` has a scheme for each layer.

        The piece of the highest `priority` is halved, until none has one above 0 or the trials have taken `work`.
        """
        count = int(np.clip(work / self._work / _TRIALS_TO_AFFORD, 1, _MOST_SAMPLES_TO_BLAME))
        trials_left = work / self._work / count
        found: dict[Cause, float] = {}
        queue: list[tuple[float, int, Cause]] = []
        order = itertools.count()

        def measure(cause: Cause) -> None:
            schemes = (
                others | dict.fromkeys(cause.layers, cause.scheme)
                if cause.of_weights
                else dict.fromkeys(others, cause.scheme)
            )
            activations, weights = ((), cause.layers) if cause.of_weights else (cause.layers, ())
            errors = self.errors(schemes, set(activations), set(weights), self._samples[:count])
            found[cause] = max(errors.values(), default=0.0)
            if len(cause.layers) > 1 and (rank := priority(cause, found[cause])) > 0:
                heapq.heappush(queue, (-rank, next(order), cause))

        for cause in causes:
            if cause.layers:
                measure(cause)
        while queue and trials_left > 0:
            cause = heapq.heappop(queue)[2]
            del found[cause]
            half = len(cause.layers) // 2
            measure(cause._replace(layers=cause.layers[:half]))
            measure(cause._replace(layers=cause.layers[half:]))
            trials_left -= 2
        return found
