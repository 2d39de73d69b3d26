"""Reads and checks calibration samples, one at a time."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_qnn._quantize.dataflow import off_the_npu

Arguments = tuple[Any, ...]


def _as_arrays(index: int, arguments: Arguments) -> Arguments:
    def convert(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        array = np.asarray(leaf)
        where = f"calibration sample {index}: {_argument_name(path)}"
        if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
            raise TypeError(f"{where} is a {type(leaf).__name__}, not an array of numbers")
        if not array.size:
            raise ValueError(f"{where} is empty: it has shape {array.shape}")
        if jnp.issubdtype(array.dtype, jnp.inexact) and np.isnan(array).any():
            raise ValueError(f"{where} holds NaN at index {tuple(map(int, np.argwhere(np.isnan(array))[0]))}")
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)

    arrays: Arguments = jax.tree_util.tree_map_with_path(convert, arguments)
    return arrays


def _as_tuple(sample: Any) -> Arguments:
    return sample if type(sample) is tuple else (sample,)


def _frozen_arguments(arguments: Arguments, frozen: Collection[int]) -> dict[int, Any]:
    """As JAX's arrays, which a traced index can index."""
    count = len(arguments)
    if frozen and (not all(-count <= i < count for i in frozen) or len({i % count for i in frozen}) == count):
        raise ValueError(
            f"frozen_argnums is {tuple(frozen)}, but calibration sample 0 has {count} argument{'s' * (count != 1)}. "
            "A sample holds the frozen ones too, as in [(params, x) for x in inputs]"
        )
    with off_the_npu():
        return {i % count: jax.tree.map(jnp.asarray, arguments[i]) for i in frozen}


def _argument_name(path: Any) -> str:
    return f"argument {path[0].idx}{jax.tree_util.keystr(path[1:])}"


def _like_first(index: int, arguments: Arguments, first: Arguments) -> Arguments:
    structures: list[object] = [jax.tree.structure(each) for each in (arguments, first)]
    if structures[0] != structures[1]:
        raise ValueError(f"calibration sample {index} is {_describe(arguments)}, but sample 0 is {_describe(first)}")

    def check(path: Any, leaf: Any, model: Any) -> Any:
        where = f"calibration sample {index}: {_argument_name(path)}"
        if jnp.issubdtype(leaf.dtype, jnp.inexact) and not jnp.issubdtype(model.dtype, jnp.inexact):
            raise TypeError(f"{where} has type {leaf.dtype}, but in sample 0 it has type {model.dtype}")
        return leaf if leaf.dtype == model.dtype else leaf.astype(model.dtype)

    checked: Arguments = jax.tree_util.tree_map_with_path(check, arguments, first)
    return checked


def _describe(arguments: Arguments) -> str:
    return str(jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", arguments)).replace("'", "")


def _misfit(f: Callable[..., Any], arguments: Arguments) -> Exception | None:
    try:
        jax.eval_shape(f, *arguments)
    except Exception as error:
        return error
    return None


def types_of(leaves: Iterable[Any]) -> tuple[Any, ...]:
    return tuple((aval.shape, aval.dtype) for aval in map(jax.typeof, leaves))


class Samples:
    """The samples of `data`, which can be read once. `function` takes each as its arguments.

    It is `f` with the frozen arguments of the first sample. In the samples that this yields, those are None.
    """

    def __init__(self, f: Callable[..., Any], data: Any, frozen: Collection[int]) -> None:
        if isinstance(data, Mapping) or not isinstance(data, Iterable) or getattr(data, "ndim", 1) == 0:
            raise TypeError(
                f"calibration must be an array, a list or a generator of samples, not a {type(data).__name__}"
            )
        self.count = len(data) if isinstance(data, Sized) else None
        stream = iter(np.asarray(data) if isinstance(data, jax.Array) else data)
        head = [*map(_as_tuple, itertools.islice(stream, 1))]
        if not head:
            raise ValueError("the calibration data is empty: there is no sample 0. Give 128 to 512 typical inputs")
        self._weights = _frozen_arguments(head[0], frozen)
        self.function = lambda *arguments: f(*(self._weights.get(i, x) for i, x in enumerate(arguments)))
        self.first = self._read(0, head[0])
        if error := _misfit(self.function, self.first):
            # The rows of one array may lack the batch axis that the function takes.
            is_array = isinstance(data, (np.ndarray, jax.Array))
            if not is_array or _misfit(f, (self.first[0][None],)):
                raise ValueError(
                    f"calibration sample 0, {_describe(self.first)}, does not fit the function: {error}"
                ) from error
            self.first, stream = (self.first[0][None],), (row[None] for row in stream)
        self._rest = stream

    def _read(self, index: int, sample: Any) -> Arguments:
        return _as_arrays(index, tuple(None if i in self._weights else x for i, x in enumerate(_as_tuple(sample))))

    def _check_shapes(self, index: int, arguments: Arguments) -> None:
        if error := _misfit(self.function, arguments):
            pairs = zip(jax.tree.leaves_with_path(arguments), jax.tree.leaves(self.first), strict=True)
            path, shape, first = next((path, x.shape, y.shape) for (path, x), y in pairs if x.shape != y.shape)
            raise ValueError(
                f"calibration sample {index}: {_argument_name(path)} has shape {shape}, but in sample 0 it has shape "
                f"{first}, and the function does not take the new one: {error}"
            ) from error

    def __iter__(self) -> Iterator[Arguments]:
        yield self.first
        seen = {types_of(jax.tree.leaves(self.first))}
        for index, sample in enumerate(self._rest, 1):
            arguments = _like_first(index, self._read(index, sample), self.first)
            if (types := types_of(jax.tree.leaves(arguments))) not in seen:
                self._check_shapes(index, arguments)
                seen.add(types)
            yield arguments
