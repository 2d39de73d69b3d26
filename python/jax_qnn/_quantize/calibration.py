"""The result of calibration, and its file."""

import dataclasses
import json
import math
import os
from typing import Any, NamedTuple, Self

import numpy as np

from jax_qnn._files import user_path, write_text

FORMAT = "jax-qnn calibration"
VERSION = 1

Range = tuple[float, float]


class Features(NamedTuple):
    mean: np.ndarray[Any, np.dtype[np.float32]]
    deviation: np.ndarray[Any, np.dtype[np.float32]]


def _section(name: str, entries: dict[str, Any]) -> str:
    """One entry on each line, so that a person can read, edit and diff the file."""
    lines = ",".join(f"\n    {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    return f'  "{name}": {{{lines}\n  }}'


def _finite(numbers: Any) -> list[float]:
    floats = [float(number) for number in numbers]
    if not all(map(math.isfinite, floats)):
        raise ValueError("a number is not finite")
    return floats


def _range(bounds: Any) -> Range:
    low, high = _finite(bounds)
    if low > high:
        raise ValueError(f"the range {bounds} ends before it starts")
    return low, high


@dataclasses.dataclass(frozen=True, repr=False)
class Calibration:
    """What the samples showed of a function. It serves every scheme: pass it to `quantize` in place of the samples."""

    method: str = "none"
    samples: int = 0
    ranges: dict[str, dict[int, Range]] = dataclasses.field(default_factory=dict)
    """For each tensor, the range to hold in 8 bits and in 16."""
    features: dict[str, dict[str, list[float]]] = dataclasses.field(default_factory=dict)
    """For each layer with weights, the "mean" and the "deviation" of each feature of its input."""
    raised: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    """For a scheme, the layers that `max_error` gave a finer one."""

    def __repr__(self) -> str:
        return f"<Calibration of {len(self.ranges)} tensors by {self.method}, from {self.samples} samples>"

    def range_of(self, tensor: str, bits: int) -> Range:
        if tensor not in self.ranges:
            raise ValueError(
                f"the calibration has no range for {tensor}: it was made for another function, or for "
                "arguments that take another path through this one"
            )
        return self.ranges[tensor][bits]

    def features_of(self, layer: str) -> Features | None:
        found = self.features.get(layer)
        return Features(*(np.array(found[name], np.float32) for name in Features._fields)) if found else None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it as JSON. An earlier file stays whole if that fails."""
        header = {"format": FORMAT, "version": VERSION, "method": self.method, "samples": self.samples}
        parts = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in header.items()]
        parts += [_section("ranges", self.ranges), _section("raised", self.raised), _section("features", self.features)]
        write_text(path, "{\n" + ",\n".join(parts) + "\n}\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            fields = json.loads(user_path(path).read_bytes())
            if fields["format"] != FORMAT:
                raise ValueError(f"its format is {fields['format']!r}")
            if fields["version"] != VERSION:
                raise ValueError(f"it has version {fields['version']}, and this jax_qnn reads version {VERSION}")
            return cls(
                str(fields["method"]),
                int(fields["samples"]),
                {name: {bits: _range(each[str(bits)]) for bits in (8, 16)} for name, each in fields["ranges"].items()},
                {
                    name: {key: _finite(each[key]) for key in Features._fields}
                    for name, each in fields["features"].items()
                },
                {scheme: dict(layers) for scheme, layers in fields["raised"].items()},
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{os.fspath(path)} is not a calibration file that can be read: {reason}") from None
