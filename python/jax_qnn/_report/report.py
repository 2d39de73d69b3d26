"""The report of one function on one chip."""

import dataclasses
import json
import os
from typing import Any, Self, TypeVar

from jax_qnn._files import write_text
from jax_qnn._report import findings, html, terminal
from jax_qnn._report.records import Finding, Graph, Layer

JSON_VERSION = 1

_Record = TypeVar("_Record", Graph, Layer)


def _record(kind: type[_Record], fields: dict[str, Any]) -> _Record:
    known = {field.name: fields[field.name] for field in dataclasses.fields(kind) if field.name in fields}
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in known.items()})  # type: ignore[arg-type]


def _with_properties(record: Graph | Layer) -> dict[str, Any]:
    derived = [name for name, member in vars(type(record)).items() if isinstance(member, property)]
    return dataclasses.asdict(record) | {name: getattr(record, name) for name in derived}


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The plan of one function for one set of arguments. Print it for a table."""

    soc: str
    cost_soc: str | None
    """The chip whose cost model priced the graphs: `soc`, or the nearest one that has a model."""
    graph_details: list[Graph]
    layers: list[Layer]
    frozen: list[str]
    """The arguments that are compiled into the graphs as constants."""
    changes: list[str]
    """Each change of plan since the first call."""
    name: str | None = None
    backend: str = "htp"
    is_simulated: bool = False
    host_microseconds: float | None = None
    """Measured by `profile`: all of a call's steps but its launches."""
    measured_on: str | None = None
    """The device on AI Hub that the measurements come from."""
    error: float | None = None
    """Measured by `compare`: that of the function's worst result, against the program as JAX sent it."""
    has_stray_nans: bool = False
    """In `compare`, a result held a NaN or an infinity that the host's did not, or the reverse. It has no `error`."""
    quantization: dict[str, Any] | None = None
    """Of a function from `quantize`: its "scheme", "error" and "errors", and the "float_cycles" without quantizing."""
    slowdown: str | None = None
    """Says so, with the layers to blame, if quantizing has made it slower."""

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text.encode() if isinstance(text, str) else text)  # bytes may have a byte order mark
        if fields.get("version", JSON_VERSION) > JSON_VERSION:
            raise ValueError(f"the report has version {fields['version']}; this jax_qnn reads up to {JSON_VERSION}")
        fields["graph_details"] = [_record(Graph, graph) for graph in fields["graphs"]]
        fields["layers"] = [_record(Layer, layer) for layer in fields["layers"]]
        return cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls) if field.name in fields})

    def to_json(self) -> str:
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        lists = ("costliest", "host_findings", "precision_losses", "memory_findings")
        return json.dumps(
            {
                "version": JSON_VERSION,
                **{name: value for name, value in own.items() if name not in ("graph_details", "layers")},
                "cycles": self.cycles,
                "cycles_basis": self.cycles_basis,
                "spill_bytes": self.spill_bytes,
                **{name: list(map(dataclasses.asdict, getattr(self, name))) for name in lists},
                "graphs": list(map(_with_properties, self.graph_details)),
                "layers": list(map(_with_properties, self.layers)),
            },
            indent=2,
        )

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which needs no network."""
        write_text(path, html.report_page(self))

    @property
    def graphs(self) -> int:
        """The number of NPU graphs."""
        return len(self.graph_details)

    @property
    def host_ops(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.graph is None]

    @property
    def cycles(self) -> int | None:
        """The estimate for one launch of each graph. None when there is no graph, or no cost model."""
        estimates = [graph.cycles for graph in self.graph_details if graph.cycles is not None]
        return sum(estimates) if estimates and len(estimates) == self.graphs else None

    @property
    def cycles_basis(self) -> str | None:
        """Either "estimated", or for instance "estimated on the proxy SA8255". None when `cycles` is."""
        if self.cycles is None:
            return None
        return "estimated" if self.cost_soc == self.soc else f"estimated on the proxy {self.cost_soc}"

    @property
    def spill_bytes(self) -> int:
        return sum(graph.spill_bytes for graph in self.graph_details)

    @property
    def ddr_bytes(self) -> int:
        return sum(graph.ddr_bytes for graph in self.graph_details)

    @property
    def costliest(self) -> list[Finding]:
        return findings.costliest(self.layers)

    @property
    def host_findings(self) -> list[Finding]:
        return findings.on_host(self.layers)

    @property
    def precision_losses(self) -> list[Finding]:
        return findings.precision_losses(self.graph_details, self.layers)

    @property
    def memory_findings(self) -> list[Finding]:
        return list(findings.misfits(self.graph_details, self.layers))

    def __repr__(self) -> str:
        return terminal.report_text(self)

    def _repr_html_(self) -> str:
        return html.framed(html.report_page(self))
