"""The ops on the host, by module and reason, and those among them that cut the NPU's work in two."""

import collections
from collections.abc import Iterator, Sequence

from jax_qnn._report.host_advice import advice_for
from jax_qnn._report.modules import Module, grouped, short_path
from jax_qnn._report.records import Finding, Layer
from jax_qnn._report.wording import listed, short_source

# An op has these reasons only because another one beside it is on the host.
_CONSEQUENCES = ("before_products", "after_products", "moves_data", "small_graph")
_MOST_SPLITS_BY_MODULE = 6


class _Flow:
    """For each layer, sets of NPU graphs as bits: its own or those inside it, those before it, and those after."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.own = [0 if layer.graph is None else 1 << layer.graph for layer in layers]
        self.before, self.after = [0] * len(layers), [0] * len(layers)
        for i, layer in reversed(list(enumerate(layers))):
            if layer.parent is not None:
                self.own[layer.parent] |= self.own[i]
            for j in layer.inputs:
                self.after[j] |= self.after[i] | self.own[i]
        for i, layer in enumerate(layers):
            for j in layer.inputs:
                self.before[i] |= self.before[j] | self.own[j]
            if layer.parent is not None:
                self.before[i] |= self.before[layer.parent]
                self.after[i] |= self.after[layer.parent]

    def splits(self, i: int) -> bool:
        """An op that the host only repeats has the same graph on both sides. The ops of a loop that has no graph go
        with the loop."""
        layer = self.layers[i]
        if layer.graph is not None or (layer.parent is not None and not self.own[layer.parent]):
            return False
        if self.own[i]:
            return bool(self.before[i] | self.after[i])
        return bool(self.before[i] and self.after[i] & ~self.before[i])


def _homes(layers: Sequence[Layer], module: Module, root: Module) -> Iterator[tuple[int, str]]:
    """Each host layer with its module: the outermost that is all on the host, else the innermost."""
    for child in module.children:
        on_host = [i for i in child.layers if layers[i].graph is None]
        if child.children and len(on_host) < len(child.layers):
            yield from _homes(layers, child, root)
        else:
            yield from ((i, short_path(child if child.children else module, root)) for i in on_host)


def _finding(layers: Sequence[Layer], members: list[int], homes: dict[int, str], *, splits: bool) -> Finding:
    first = layers[members[0]]
    counts = collections.Counter(layers[i].op for i in members)
    ops = listed([op + (f" x{times}" if times > 1 else "") for op, times in counts.most_common()], 3)
    sources = listed(list(dict.fromkeys(short_source(layers[i]) for i in members)), 2)
    modules = listed([home for home in dict.fromkeys(homes[i] for i in members) if home], 2)
    return Finding(
        f"{ops} at {sources}{f' in {modules}' if modules else ''}: {first.reason}",
        advice_for(first.reason_code, splits_graphs=splits),
        members,
        first.reason_code or "",
        homes[members[0]],
    )


def on_host(layers: Sequence[Layer], root: Module) -> list[Finding]:
    """One for each module and reason. Those that cut the NPU's work in two come first, and then the largest."""
    flow, homes = _Flow(layers), dict(sorted(_homes(layers, root, root)))
    groups = grouped(homes, lambda i: (flow.splits(i), homes[i], layers[i].reason))
    groups.sort(
        key=lambda group: (not flow.splits(group[0]), layers[group[0]].reason_code in _CONSEQUENCES, -len(group))
    )
    return [_finding(layers, group, homes, splits=flow.splits(group[0])) for group in groups]


def _cuts_by_size(layers: Sequence[Layer], flow: _Flow) -> list[Finding]:
    """Where a graph follows another with no op of the host to account for it."""
    explained = {flow.before[i].bit_length() for i in range(len(layers)) if flow.splits(i)}
    firsts: dict[int, int] = {}
    for i, layer in enumerate(layers):
        if (
            layer.graph
            and layer.graph not in explained
            and any(layers[j].graph == layer.graph - 1 for j in layer.inputs)
        ):
            firsts.setdefault(layer.graph, i)
    if not firsts:
        return []
    sources = listed(list(dict.fromkeys(short_source(layers[i]) for i in firsts.values())), 2)
    what = f"the graph is cut in {len(firsts) + 1} at {sources}: its weights are too many for one context"
    advice = "A larger context_mb gives fewer launches, and takes more memory to compile."
    return [Finding(what, advice, list(firsts.values()), "context_size")]


def splits(layers: Sequence[Layer], root: Module) -> list[Finding]:
    """The causes of each gap between graphs, by module and reason; or by reason alone, if that would be many."""
    flow, homes = _Flow(layers), dict(_homes(layers, root, root))
    causes = []
    for gap in grouped(filter(flow.splits, range(len(layers))), lambda i: flow.before[i].bit_length()):
        causes += [i for i in gap if layers[i].reason_code not in _CONSEQUENCES] or gap
    groups = grouped(causes, lambda i: (homes[i], layers[i].reason))
    if len(groups) > _MOST_SPLITS_BY_MODULE:
        groups = grouped(causes, lambda i: layers[i].reason)
    return [*(_finding(layers, group, homes, splits=True) for group in groups), *_cuts_by_size(layers, flow)]
