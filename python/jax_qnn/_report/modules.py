"""The tree of a program's modules, from the name scopes of its layers, and the rows that it folds to."""

import collections
import dataclasses
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from jax_qnn._report import scopes
from jax_qnn._report.records import Layer

_MOST_UNGROUPED, _FEWEST_GROUPED = 12, 3
_FOR_EACH_LEVEL, _FOR_AN_OP = 0.8, 0.4  # of a weight, so that the outline comes before the detail
_LEAST_SHOWN = 0.005
_NUMBER = re.compile(r"(\d+)")

_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True, eq=False)
class Module:
    """A name scope, the repeats of one, or at a leaf the ops of one kind and shape from one line."""

    name: str
    """Such as "encoder/block_0..11". A module with nothing but one child is joined to it."""
    path: str
    """The names from the root on."""
    layers: Sequence[int]
    """Positions in the report's layers, of all that is inside and in all repeats."""
    cost: float = 0
    """Those layers' part of the report's cycles; or of what was measured, as `Report.cost_unit` says."""
    repeats: int = 1
    """How many times it occurs in its parent."""
    children: Sequence["Module"] = dataclasses.field(default=(), repr=False)
    """In the order of the program."""

    def walk(self) -> Iterator["Module"]:
        """Itself, and all that is inside."""
        yield self
        for child in self.children:
            yield from child.walk()


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """In the order of their first members."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _name_of_repeats(names: Sequence[str]) -> str:
    """Such as "block_0..11" for a run of numbers, and otherwise "stage1_*_conv"."""
    pieces = [_NUMBER.split(name) for name in names]
    if len(set(map(len, pieces))) > 1:
        return min(names, key=len) + "*"
    columns = [sorted(set(column), key=lambda piece: (len(piece), piece)) for column in zip(*pieces, strict=True)]
    varying = [column for column in columns if len(column) > 1]
    is_run = len(varying) == 1 and varying[0][0].isdecimal() and int(varying[0][-1]) - int(varying[0][0]) < len(names)
    return "".join(each[0] if len(each) == 1 else f"{each[0]}..{each[-1]}" if is_run else "*" for each in columns)


class _Builder:
    def __init__(self, layers: Sequence[Layer], costs: Sequence[float], first_of_second: int) -> None:
        self.layers, self.costs, self.first_of_second = layers, costs, first_of_second
        self.paths = [scopes.module_path(layer) for layer in layers]
        # The ops inside a loop come after all that are outside it, but they run where it stands.
        self.order: list[tuple[int, ...]] = []
        for i, layer in enumerate(layers):
            self.order.append((i,) if layer.parent is None or layer.parent >= i else (*self.order[layer.parent], i))

    def _module(self, name: str, path: str, members: list[int], repeats: int, children: list[Module]) -> Module:
        children.sort(key=lambda child: min(self.order[i] for i in child.layers))
        return Module(name, path, tuple(members), sum(self.costs[i] for i in members), repeats, tuple(children))

    def _likeness(self, members: list[int], depth: int) -> Hashable:
        """Repeats have the same name but for its numbers, and the same products. Their other ops may differ, since
        the compiler computes only once what they share, such as a mask."""
        layers = [self.layers[i] for i in members]
        products = [layer for layer in layers if layer.multiply_adds or layer.weight_dtype]
        sizes = frozenset((layer.op, tuple(layer.shape), layer.multiply_adds) for layer in products or layers)
        return re.sub(r"_?\d+", "", self.paths[members[0]][depth]), sizes

    def _by_prefix(self, modules: list[Module], path: str, words: int = 1) -> list[Module]:
        """Gives a flat model, as many of Keras are, the levels that its names have: "stack1_block0_conv"."""
        if len(modules) <= _MOST_UNGROUPED or all(module.name.count("_") < words for module in modules):
            return modules
        found = []
        for group in grouped(modules, lambda module: tuple(module.name.split("_")[:words])):
            members = [i for module in group for i in module.layers]
            is_mostly_one = any(len(module.layers) > 0.8 * len(members) for module in group)
            if len(group) < _FEWEST_GROUPED or len(group) == len(modules) or is_mostly_one:
                found += self._by_prefix(group, path, words + 1)
                continue
            name = "_".join([*group[0].name.split("_")[:words], "*"])
            found.append(self._module(name, _joined(path, name), members, 1, self._by_prefix(group, path, words + 1)))
        return found

    def _leaves(self, members: list[int], path: str, instances: int) -> Iterator[Module]:
        def kind(i: int) -> Hashable:
            layer = self.layers[i]
            return _op_and_shape(layer), layer.source

        for same in grouped(members, kind):
            name = _op_and_shape(self.layers[same[0]])
            in_first = sum(i < self.first_of_second for i in same)
            repeats = max(in_first // instances, (len(same) - in_first) // instances, 1)
            yield self._module(name, _joined(path, name), same, repeats, [])

    def build(self, members: list[int], depth: int, name: str, outer: str, outer_instances: int) -> Module:
        """`members` are the layers of one module, or of its repeats. Their paths have `depth` names up to it."""
        instances = len({self.paths[i][:depth] for i in members}) or 1
        while len(below := {self.paths[i][depth : depth + 1] for i in members}) == 1 and (only := below.pop()):
            if not outer_instances and only == (scopes.LOOP,):  # the root has no row to show it in
                break
            name, depth = _joined(name, only[0]), depth + 1
        path = _joined(outer, name)
        named = grouped((i for i in members if len(self.paths[i]) > depth), lambda i: self.paths[i][depth])
        inner = []
        for alike in grouped(named, lambda each: self._likeness(each, depth)):
            label = _name_of_repeats([self.paths[each[0]][depth] for each in alike])
            inner.append(self.build([i for each in alike for i in each], depth + 1, label, path, instances))
        own = self._leaves([i for i in members if len(self.paths[i]) == depth], path, instances)
        children = [*self._by_prefix(inner, path), *own]
        return self._module(name, path, members, max(instances // (outer_instances or 1), 1), children)


def _joined(outer: str, inner: str) -> str:
    return f"{outer}/{inner}" if outer else inner


def _op_and_shape(layer: Layer) -> str:
    return f"{layer.op} {layer.type.removeprefix(layer.dtype)}".strip()


def module_tree(layers: Sequence[Layer], costs: Sequence[float], first_of_second: int = 0) -> Module:
    """The root's name is the path that all layers share, which may be empty. The layers may be those of two programs,
    and then the same op in both is no repeat."""
    return _Builder(layers, costs, first_of_second).build(list(range(len(layers))), 0, "", "", 0)


def short_path(module: Module, root: Module) -> str:
    """Without the root's name, which every path starts with."""
    return module.path.removeprefix(f"{root.name}/") if module is not root else root.name


class Row(NamedTuple):
    depth: int
    module: Module


def gathered(parent: Module, rest: Sequence[Module]) -> Module:
    """One row for several of its children."""
    members = [i for child in rest for i in child.layers]
    return Module(f"({len(rest)} more)", parent.path, members, sum(child.cost for child in rest), children=rest)


def _rows(module: Module, depth: int, shown: set[Module], weights: dict[Module, float]) -> Iterator[Row]:
    if not shown.intersection(module.children):
        return
    rest = [child for child in module.children if child not in shown]
    is_rest_shown = sum(weights[child] for child in rest) >= 2 * _LEAST_SHOWN
    for child in module.children:
        if child in shown or (is_rest_shown and len(rest) == 1):
            yield Row(depth, child)
            yield from _rows(child, depth + 1, shown, weights)
    if is_rest_shown and len(rest) > 1:
        yield Row(depth, gathered(module, rest))


def folded(
    root: Module, most_rows: int, weight: Callable[[Module], float], opens: Callable[[Module], bool]
) -> list[Row]:
    """The modules below `root` with the most weight, which is about 1 for all. One stays shut unless it `opens`, and
    also if one kind of op is all that counts in it."""
    weights = {module: weight(module) for module in root.walk()}

    def candidates(module: Module, factor: float) -> Iterator[tuple[Module, float]]:
        children = [child for child in module.children if weights[child] >= _LEAST_SHOWN]
        if module is root or (opens(module) and (len(children) > 1 or any(child.children for child in children))):
            for child in children:
                yield child, weights[child] * factor * (1 if child.children else _FOR_AN_OP)
                yield from candidates(child, factor * _FOR_EACH_LEVEL)

    ranked = [module for module, _ in sorted(candidates(root, 1), key=lambda pair: -pair[1])[:most_rows]]
    while len(rows := list(_rows(root, 0, set(ranked), weights))) > most_rows:
        ranked.pop()
    return rows
