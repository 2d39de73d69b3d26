"""Pairs each argument that is state with the result that updates it."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax

from jax_qnn._warnings import warn

StateArgnums = int | Sequence[int] | Mapping[int, int]
KeyPath = tuple[Any, ...]


def _form(tree: Any) -> tuple[Any, ...]:
    """What a state and its next value have in common. A list and a tuple of the same arrays count as alike."""
    leaves = jax.tree.leaves_with_path(jax.eval_shape(lambda x: x, tree))
    return tuple((jax.tree_util.keystr(path), leaf.shape, leaf.dtype) for path, leaf in leaves)


def _parts(results: Any) -> Iterator[tuple[KeyPath, list[int], tuple[Any, ...]]]:
    """Each subtree of the results, in order: its path, the positions of its leaves, and its form."""
    found: dict[KeyPath, list[tuple[int, tuple[Any, ...]]]] = {}
    for position, (path, leaf) in enumerate(jax.tree.leaves_with_path(results)):
        for depth in range(len(path) + 1):
            entry = (jax.tree_util.keystr(path[depth:]), leaf.shape, leaf.dtype)
            found.setdefault(tuple(path[:depth]), []).append((position, entry))
    for path, leaves in found.items():
        yield path, [position for position, _ in leaves], tuple(entry for _, entry in leaves)


def _choices(state_argnums: StateArgnums, count: int) -> dict[int, int | None]:
    """From the position of each state to that of its result, where the user names one."""
    try:
        if isinstance(state_argnums, Mapping):
            given: dict[int, int | None] = {operator.index(a): operator.index(r) for a, r in state_argnums.items()}
        else:
            numbers = state_argnums if isinstance(state_argnums, Iterable) else [state_argnums]
            given = dict.fromkeys(map(operator.index, numbers))
    except TypeError:
        raise TypeError(f"state_argnums takes positions of arguments, not {state_argnums!r}") from None
    for number in given:
        if not -count <= number < count:
            raise ValueError(f"state_argnums has {number}, but the call has {count} positional arguments")
    return dict(sorted((number % count, result) for number, result in given.items()))


def _is_at(path: KeyPath, position: int, results: Any) -> bool:
    if not isinstance(results, tuple | list):
        return not path and position in (0, -1)
    steps = [step for (step,), _ in jax.tree.leaves_with_path(results, is_leaf=lambda part: part is not results)]
    return -len(steps) <= position < len(steps) and path == (steps[position],)


def pair_state(
    name: str, state_argnums: StateArgnums, args: Sequence[Any], leaves_of: Mapping[int, range], results: Any
) -> list[tuple[int, int]]:
    """Pairs of positions: of an array among the arguments, and of the one among the results that updates it.

    States of one form take the results of that form in order. If those are too many, they take the last ones.
    """
    choices = _choices(state_argnums, len(args))
    if static := [number for number in choices if number not in leaves_of]:
        raise ValueError(f"argument {static[0]} of {name} is static, and so cannot be state")
    forms = {number: _form(args[number]) for number in choices if leaves_of[number]}
    parts = list(_parts(results))
    pairs: list[tuple[int, int]] = []
    waiting = sorted(forms, key=lambda number: choices[number] is None)
    while waiting:
        number = waiting[0]
        wanted, taken = choices[number], {result for _, result in pairs}
        fitting = [(path, leaves) for path, leaves, form in parts if form == forms[number] and taken.isdisjoint(leaves)]
        if wanted is not None:
            fitting = [(path, leaves) for path, leaves in fitting if _is_at(path, wanted, results)]
        rivals = sum(forms[other] == forms[number] for other in waiting) if wanted is None else 1
        if len(fitting) < rivals:
            which = "no result" if wanted is None else f"no result at position {wanted}"
            raise ValueError(
                f"argument {number} of {name} is state, so the function must return its next value, but {which} has "
                "its structure, shapes and types"
            )
        path, leaves = fitting[-rivals]
        if len(fitting) > rivals:
            warn(
                f"several results of {name} could update its argument {number}, and result{jax.tree_util.keystr(path)} "
                f"was taken. To choose, pass state_argnums={{{number}: the result's position}}."
            )
        pairs += zip(leaves_of[number], leaves, strict=True)
        waiting.pop(0)
    return pairs
