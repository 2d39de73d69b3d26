"""The report of one function on one chip."""

import dataclasses
import functools
import json
import os
from typing import Any, Self, TypeVar

from jax_qnn._files import write_text
from jax_qnn._report import findings, host, html, shares, silicon, terminal
from jax_qnn._report.difference import Difference
from jax_qnn._report.modules import Module, module_tree
from jax_qnn._report.records import Finding, Graph, Layer, Suggestion

JSON_VERSION = 1

_Record = TypeVar("_Record", Graph, Layer, Suggestion)


def _record(kind: type[_Record], fields: dict[str, Any]) -> _Record:
    known = {field.name: fields[field.name] for field in dataclasses.fields(kind) if field.name in fields}
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in known.items()})  # type: ignore[arg-type]


def _with_properties(record: Graph | Layer) -> dict[str, Any]:
    derived = [name for name, member in vars(type(record)).items() if isinstance(member, property)]
    return dataclasses.asdict(record) | {name: getattr(record, name) for name in derived}


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The plan of one function for one set of arguments. Print it for a summary."""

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
    trials: list[Suggestion] | None = None
    """With `advise`, each change that was priced, whether it gains or not."""

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text.encode() if isinstance(text, str) else text)  # bytes may have a byte order mark
        if fields.get("version", JSON_VERSION) > JSON_VERSION:
            raise ValueError(f"the report has version {fields['version']}; this jax_qnn reads up to {JSON_VERSION}")
        fields["graph_details"] = [_record(Graph, graph) for graph in fields["graphs"]]
        fields["layers"] = [_record(Layer, layer) for layer in fields["layers"]]
        if fields.get("trials") is not None:
            fields["trials"] = [_record(Suggestion, trial) for trial in fields["trials"]]
        return cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls) if field.name in fields})

    def to_json(self) -> str:
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        lists = ("costliest", "splits", "host_findings", "precision_losses", "memory_findings", "chip_times")
        return json.dumps(
            {
                "version": JSON_VERSION,
                **{name: value for name, value in own.items() if name not in ("graph_details", "layers")},
                "trials": self.trials and list(map(dataclasses.asdict, self.trials)),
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

    def to_text(self, *, full: bool = False) -> str:
        """What `print` shows, in 60 lines of 120 columns; or if `full`, every finding, graph and layer."""
        return terminal.full_text(self) if full else terminal.report_text(self)

    def diff(self, after: "Report") -> Difference:
        """What has changed from this report to `after`, such as that of the function quantized or edited."""
        if not isinstance(after, Report):
            raise TypeError(f"a report can be compared only with another Report, not a {type(after).__name__}")
        return Difference(self, after)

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

    def _graphs_with_layers(self) -> list[tuple[Graph, list[Layer]]]:
        return [(graph, [x for x in self.layers if x.graph == i]) for i, graph in enumerate(self.graph_details)]

    @property
    def chip_times(self) -> list[silicon.ChipTime]:
        """The time to expect on three chips. Empty unless the cycles are those of a Hexagon v73."""
        is_fitted = self.cycles is not None and self.cost_soc in silicon.V73_COST_MODELS
        return silicon.chip_times(self._graphs_with_layers()) if is_fitted else []

    @property
    def bounds(self) -> list[silicon.Bound | None]:
        """For each graph. None if it has no product, or its cycles are not those of a Hexagon v73."""
        if self.cost_soc not in silicon.V73_COST_MODELS:
            return [None] * self.graphs
        return [silicon.bound_of(graph, layers) for graph, layers in self._graphs_with_layers()]

    @functools.cached_property
    def layer_cycles(self) -> list[float]:
        """Each layer's part of `cycles`."""
        return shares.layer_cycles(self.graph_details, self.layers)

    @functools.cached_property
    def _costs(self) -> tuple[str, list[float]]:
        on_npu = [layer for layer in self.layers if layer.graph is not None]
        if any(layer.measured_cycles for layer in on_npu):
            return "cycles measured", [layer.measured_cycles or 0 for layer in self.layers]
        if any(layer.microseconds for layer in on_npu) or self.cycles is None:
            return "microseconds measured", [layer.microseconds or 0 for layer in self.layers]
        return "cycles estimated", self.layer_cycles

    @property
    def cost_unit(self) -> str:
        """Of a module's cost: a device's measurements if there are any, else the estimates, else the host's clock."""
        return self._costs[0]

    @functools.cached_property
    def modules(self) -> Module:
        """The root of the tree of modules."""
        return module_tree(self.layers, self._costs[1])

    @property
    def suggestions(self) -> list[Suggestion]:
        """The trials that gain, the cheapest first."""
        return sorted((trial for trial in self.trials or () if trial.is_gain), key=lambda trial: trial.cycles)

    @property
    def costliest(self) -> list[Finding]:
        return findings.costliest(self.layers, self.modules, self.cost_unit)

    @property
    def splits(self) -> list[Finding]:
        return host.splits(self.layers, self.modules)

    @property
    def host_findings(self) -> list[Finding]:
        return host.on_host(self.layers, self.modules)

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
