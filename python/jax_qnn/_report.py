"""What ran where, why, and at what estimated cost."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, Self, TypeVar

_Record = TypeVar("_Record", "Graph", "Layer")


@dataclasses.dataclass(frozen=True)
class Graph:
    """One NPU graph. The figures are estimates of Qualcomm's compiler for one launch."""

    cycles: int | None = None
    cycles_low: int | None = None
    cycles_high: int | None = None
    read_bytes: int = 0
    write_bytes: int = 0
    spill_bytes: int = 0
    fill_bytes: int = 0
    uncosted_kernels: int = 0
    multiply_adds: int = 0
    spelling: str = ""


@dataclasses.dataclass(frozen=True)
class Layer:
    """One op of the program. It runs in NPU graph number `graph`, or else on the host for `reason`."""

    op: str
    type: str = ""
    file: str | None = None
    line: int = 0
    scope: str | None = None
    graph: int | None = None
    reason: str | None = None
    qnn_ops: Sequence[str] = ()

    @property
    def source(self) -> str:
        """Such as "/home/me/model.py:41"."""
        return f"{self.file}:{self.line}" if self.file else "unknown"


def _record(kind: type[_Record], fields: dict[str, Any]) -> _Record:
    return kind(**{field.name: fields[field.name] for field in dataclasses.fields(kind) if field.name in fields})


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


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

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(
            soc=fields["soc"],
            cost_soc=fields["cost_soc"],
            graph_details=[_record(Graph, graph) for graph in fields["graphs"]],
            layers=[_record(Layer, layer) for layer in fields["layers"]],
            frozen=fields["frozen"],
            changes=fields["changes"],
        )

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        return json.dumps({"graphs": fields.pop("graph_details"), **fields}, indent=2)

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
    def spill_bytes(self) -> int:
        return sum(graph.spill_bytes for graph in self.graph_details)

    def _summary(self) -> str:
        lines = [f"{_count(self.graphs, 'NPU graph')} for {self.soc}, {_count(len(self.host_ops), 'op')} on the host"]
        if self.cycles is not None:
            proxy = "" if self.cost_soc == self.soc else f", standing in for {self.soc}"
            lines.append(f"{self.cycles:,} cycles: an estimate by Qualcomm's cost model of {self.cost_soc}{proxy}")
        elif self.graphs:
            lines.append("No estimate of cycles: there is no cost model for this target")
        if self.frozen:
            lines.append(f"Frozen: {', '.join(self.frozen)}")
        return "\n".join([*lines, *(f"Changed: {change}" for change in self.changes)])

    def _graph_table(self) -> str:
        rows = [("graph", "est. cycles", "multiply-adds", "bytes read", "written", "spilled", "uncosted", "spelling")]
        for number, graph in enumerate(self.graph_details):
            cycles = "-" if graph.cycles is None else f"{graph.cycles:,}"
            work, read, written = (f"{n:,}" for n in (graph.multiply_adds, graph.read_bytes, graph.write_bytes))
            spilled, uncosted = f"{graph.spill_bytes:,}", str(graph.uncosted_kernels)
            rows.append((str(number), cycles, work, read, written, spilled, uncosted, graph.spelling))
        return _table(rows)

    def _layer_table(self) -> str:
        rows = [("source", "op", "type", "runs on", "as, or because")]
        for layer in self.layers:
            place = "host" if layer.graph is None else f"graph {layer.graph}"
            rows.append(
                (PurePath(layer.source).name, layer.op, layer.type, place, layer.reason or ", ".join(layer.qnn_ops))
            )
        return _table(rows)

    def __repr__(self) -> str:
        graph_table = [self._graph_table()] if self.graphs else []
        layer_table = [self._layer_table()] if self.layers else []
        return "\n\n".join([self._summary(), *graph_table, *layer_table])
