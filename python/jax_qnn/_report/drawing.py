"""The pictures of a report: its modules sized by cost, and the dataflow of a small program."""

import collections
import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

from jax_qnn._report import wording
from jax_qnn._report.modules import Module
from jax_qnn._report.records import Layer
from jax_qnn._report.tables import module_label

if TYPE_CHECKING:
    from jax_qnn._report.report import Report

_WIDTH, _HEIGHT, _COLUMN, _ROW, _MARGIN = 104, 36, 122, 46, 22
_LETTERS = 15
_GRAPH_COLOURS = 3
_WIDTH_OF_THE_HOST = 0.12  # of the picture, for all its ops


def colour_class(layer: Layer) -> str:
    return "host" if layer.graph is None else f"npu npu{layer.graph % _GRAPH_COLOURS}"


def icicle(report: "Report", numbers: Mapping[Module, int]) -> str:
    """A box for each module, above those of its children. Host ops have no cycles, so they share a fixed width."""
    root, layers = report.modules, report.layers
    host_ops = max(len(report.host_ops), 4) if report.cost_unit != "microseconds measured" else math.inf

    def box(module: Module) -> str:
        on_npu = [layers[i] for i in module.layers if layers[i].graph is not None]
        hosted = len(module.layers) - len(on_npu)
        if root.cost:
            width = module.cost / root.cost + _WIDTH_OF_THE_HOST * hosted / host_ops
        else:
            width = len(module.layers) / len(layers)
        if not width:
            return ""
        label = module_label(module) or "all"
        share = wording.percent(module.cost / root.cost) if module.cost else wording.count(len(module.layers), "op")
        colour = colour_class(on_npu[0]) if on_npu else "host"
        return (
            f'<div class="box" style="flex-grow: {1e6 * width:.0f}"><button class="{colour}" '
            f'data-module="{numbers.get(module, "")}" title="{escape(module.path)}: {escape(share)}">'
            f"{escape(label)} <b>{escape(share)}</b></button>"
            f'<div class="inside">{"".join(map(box, module.children))}</div></div>'
        )

    return f'<div id="picture">{box(root)}</div>'


def _cut(text: str) -> str:
    return escape(text if len(text) <= _LETTERS else "…" + text[1 - _LETTERS :])


def _columns(layers: Sequence[Layer]) -> list[int]:
    """Each layer stands after its inputs, and as close to its first reader as that allows."""
    columns: list[int] = []
    for layer in layers:
        columns.append(max((columns[i] + 1 for i in layer.inputs), default=0))
    first_reader: dict[int, int] = {}
    for i in reversed(range(len(layers))):
        columns[i] = first_reader.get(i, columns[i] + 1) - 1
        for source in layers[i].inputs:
            first_reader[source] = min(first_reader.get(source, columns[i]), columns[i])
    return columns


def _corners(layers: Sequence[Layer]) -> list[tuple[int, int]]:
    filled: collections.Counter[int] = collections.Counter()
    corners = []
    for column in _columns(layers):
        corners.append((2 + column * _COLUMN, _MARGIN + filled[column] * _ROW))
        filled[column] += 1
    return corners


def _edge(start: tuple[int, int], end: tuple[int, int]) -> str:
    x0, y0, x1, y1 = start[0] + _WIDTH, start[1] + _HEIGHT // 2, end[0], end[1] + _HEIGHT // 2
    if x1 - x0 < _COLUMN:
        return f'<path d="M{x0} {y0}C{x1} {y0} {x0} {y1} {x1} {y1}"/>'
    over = min(y0, y1) - _HEIGHT // 2 - 6  # a skip connection passes between the rows
    return f'<path d="M{x0} {y0}Q{x0 + 6} {over} {x0 + 18} {over}H{x1 - 18}Q{x1 - 6} {over} {x1} {y1}"/>'


def dataflow_svg(layers: Sequence[Layer]) -> str:
    corners = _corners(layers)
    edges = [_edge(corners[source], corners[i]) for i, layer in enumerate(layers) for source in layer.inputs]
    boxes = []
    for i, (layer, (x, y)) in enumerate(zip(layers, corners, strict=True)):
        tip = f"{wording.mention(layer)}\n{layer.type} on {wording.place(layer)}\n{layer.reason or ''}"
        origin = wording.short_scope(layer) or wording.short_source(layer)
        boxes.append(
            f'<g class="{colour_class(layer)}" data-layer="{i}" transform="translate({x} {y})">'
            f'<title>{escape(tip)}</title><rect width="{_WIDTH}" height="{_HEIGHT}" rx="5"/>'
            f'<text x="7" y="15">{_cut(layer.op)}</text>'
            f'<text x="7" y="29" class="small">{_cut(origin)}</text></g>'
        )
    width, height = max(x for x, _ in corners) + _COLUMN, max(y for _, y in corners) + _ROW
    return f'<svg id="dataflow" role="img" width="{width}" height="{height}">{"".join(edges + boxes)}</svg>'
