"""Turns `frozen_argnums` into what the plugin takes: a mark for each array that the program is given."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax

_Key = int | str  # the position of an argument, or its name


def _as_tuple(items: Any) -> tuple[Any, ...]:
    if items is None:
        return ()
    return tuple(items) if isinstance(items, Iterable) and not isinstance(items, str) else (items,)


def _positional_names(fun: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(fun).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class FrozenArguments:
    """The frozen arguments of `fun`, whether a call gives them by position or by name."""

    def __init__(self, fun: Callable[..., Any], argnums: Any, jit_keywords: Mapping[str, Any]) -> None:
        self._names = _positional_names(fun)
        self._argnums = tuple(map(operator.index, _as_tuple(argnums)))
        self._frozen = self._both_ways(self._argnums)
        numbers, names = jit_keywords.get("static_argnums"), jit_keywords.get("static_argnames")
        static = (*_as_tuple(numbers), *_as_tuple(names))
        # As in jax.jit, each implies the other only when the other is not given.
        self._static = self._both_ways(static) if numbers is None or names is None else set(static)

    def _both_ways(self, keys: Sequence[_Key]) -> set[_Key]:
        pairs = [pair for pair in enumerate(self._names) if pair[0] in keys or pair[1] in keys]
        return {*keys, *(number for number, _ in pairs), *(name for _, name in pairs)}

    def dynamic(self, args: Sequence[Any]) -> list[int]:
        """The positions of the arguments that are not static."""
        return [i for i in range(len(args)) if not {i, i - len(args)} & self._static]

    def marks(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """A 1 or a 0 for each array among the arguments, in the order in which JAX flattens them."""
        for number in self._argnums:
            if not -len(args) <= number < max(len(args), len(self._names)):
                raise ValueError(f"frozen_argnums has {number}, but the call has {len(args)} positional arguments")
        arguments: list[tuple[set[_Key], Any]] = [({i, i - len(args)}, value) for i, value in enumerate(args)]
        arguments += [({name}, kwargs[name]) for name in sorted(kwargs)]
        return "".join(
            ("1" if keys & self._frozen else "0") * len(jax.tree.leaves(value))
            for keys, value in arguments
            if not keys & self._static
        )
