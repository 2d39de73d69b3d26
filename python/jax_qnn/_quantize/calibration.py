"""The result of calibration, and its file."""

import base64
import dataclasses
import json
import math
import os
from typing import Any, NamedTuple, Self

import numpy as np

from jax_qnn._files import user_path, write_text

FORMAT = "jax-qnn calibration"
VERSION = 1
RECIPE = 4
"""How a calibration that is made today is used. Earlier recipes keep giving the function that they always gave."""

_LOADING_LEVELS = 127

Range = tuple[float, float]


class Features(NamedTuple):
    mean: np.ndarray[Any, np.dtype[np.float32]]
    deviation: np.ndarray[Any, np.dtype[np.float32]]
    loadings: np.ndarray[Any, np.dtype[np.float32]] | None = None
    """See correlations.py."""

    def divided_by(self, gains: Any) -> "Features":
        return Features(self.mean / gains, self.deviation / gains, self.loadings)


_MOMENTS = ("mean", "deviation")


def short(numbers: Any) -> list[float]:
    return [float(f"{number:.4g}") for number in numbers]


def packed_loadings(loadings: Any) -> dict[str, Any]:
    """Each factor's largest loading, and the rest as 127ths of that in base64, a feature after another."""
    largest = np.abs(loadings).max(0)
    levels = np.rint(loadings / largest * _LOADING_LEVELS).astype(np.int8)
    return {"largest": short(largest), "loadings": base64.b64encode(levels.tobytes()).decode()}


def _unpacked_loadings(packed: dict[str, Any]) -> Any:
    levels = np.frombuffer(base64.b64decode(packed["loadings"], validate=True), np.int8)
    return levels.reshape(-1, len(packed["largest"])) * (np.float32(packed["largest"]) / _LOADING_LEVELS)


def _checked_loadings(fields: dict[str, Any]) -> dict[str, Any]:
    packed = {"largest": _finite(fields["largest"]), "loadings": fields["loadings"]}
    _unpacked_loadings(packed)
    return packed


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


def _ranges(section: dict[str, Any]) -> dict[str, dict[int, Range]]:
    return {name: {bits: _range(each[str(bits)]) for bits in (8, 16)} for name, each in section.items()}


def _gains(numbers: Any) -> list[float]:
    gains = _finite(numbers)
    if min(gains) <= 0:
        raise ValueError("a gain is not above 0")
    return gains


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
    recipe: int = 1
    has_blocks: bool = False
    """Whether w4a16 has a scale for each block of weights, and 8 bits for the head of a language model."""
    float_layers: dict[str, str] = dataclasses.field(default_factory=dict)
    float_points: dict[str, str] = dataclasses.field(default_factory=dict)
    """The layers, and the inputs and outputs of layers, that are never rounded, each with the reason."""
    wide_tensors: dict[str, str] = dataclasses.field(default_factory=dict)
    """Those that always get 16 bits, likewise."""
    gains: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """What each channel of a layer's input is divided by, to even them out."""
    benefits: dict[str, float] = dataclasses.field(default_factory=dict)
    """How many times smaller each set of gains is expected to make the squared error."""
    equalized_ranges: dict[str, dict[int, Range]] = dataclasses.field(default_factory=dict)
    """The ranges of the tensors that the gains change."""
    errors: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    """For a scheme, the error of each result, as it was measured without overrides."""
    correlations: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """For a layer with weights, how the features of its input vary together."""

    def __repr__(self) -> str:
        return f"<Calibration of {len(self.ranges)} tensors by {self.method}, from {self.samples} samples>"

    def range_of(self, tensor: str, bits: int, is_equalized: bool = False) -> Range:
        ranges = self.equalized_ranges if is_equalized else self.ranges
        if tensor not in ranges:
            raise ValueError(
                f"the calibration has no range for {tensor}: it was made for another function, or for "
                "arguments that take another path through this one"
            )
        return ranges[tensor][bits]

    def features_of(self, layer: str, first_reader: str = "") -> Features | None:
        """Layers that read the same input have their correlations under the name of the first."""
        if not (found := self.features.get(layer)):
            return None
        packed = self.correlations.get(first_reader)
        mean, deviation = (np.array(found[name], np.float32) for name in _MOMENTS)
        return Features(mean, deviation, _unpacked_loadings(packed) if packed else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it as JSON. An earlier file stays whole if that fails."""
        header = {"format": FORMAT, "version": VERSION, "method": self.method, "samples": self.samples}
        parts = [
            f"  {json.dumps(key)}: {json.dumps(value)}"
            for key, value in (header | {"recipe": self.recipe, "has_blocks": self.has_blocks}).items()
        ]
        sections = "errors", "raised", "float_layers", "float_points", "wide_tensors", "ranges", "equalized_ranges"
        parts += [
            _section(name, getattr(self, name)) for name in (*sections, "benefits", "gains", "features", "correlations")
        ]
        write_text(path, "{\n" + ",\n".join(parts) + "\n}\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            fields = json.loads(user_path(path).read_bytes())
            if fields["format"] != FORMAT:
                raise ValueError(f"its format is {fields['format']!r}")
            if fields["version"] != VERSION:
                raise ValueError(f"it has version {fields['version']}, and this jax_qnn reads version {VERSION}")
            if (recipe := int(fields.get("recipe", 1))) > RECIPE:
                raise ValueError(f"it has recipe {recipe}, and this jax_qnn knows those up to {RECIPE}")
            return cls(
                str(fields["method"]),
                int(fields["samples"]),
                _ranges(fields["ranges"]),
                {name: {key: _finite(each[key]) for key in _MOMENTS} for name, each in fields["features"].items()},
                {scheme: dict(layers) for scheme, layers in fields["raised"].items()},
                recipe,
                has_blocks=bool(fields.get("has_blocks")),
                float_layers=dict(fields.get("float_layers", {})),
                float_points=dict(fields.get("float_points", {})),
                wide_tensors=dict(fields.get("wide_tensors", {})),
                gains={name: _gains(each) for name, each in fields.get("gains", {}).items()},
                benefits={name: float(each) for name, each in fields.get("benefits", {}).items()},
                equalized_ranges=_ranges(fields.get("equalized_ranges", {})),
                errors={
                    scheme: {name: float(error) for name, error in each.items()}
                    for scheme, each in fields.get("errors", {}).items()
                },
                correlations={name: _checked_loadings(each) for name, each in fields.get("correlations", {}).items()},
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{os.fspath(path)} is not a calibration file that can be read: {reason}") from None
