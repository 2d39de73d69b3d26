"""jax_qnn.jit."""

import functools
import inspect
import os
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import jax

from jax_qnn import _native
from jax_qnn._frozen import FrozenArguments
from jax_qnn._internals import jitted as jit_internals
from jax_qnn._internals.backends import PLATFORM
from jax_qnn._internals.late_start import start_without_library

_PREFIX = "qnn_"
_JAX_KEYWORDS = frozenset(inspect.signature(jax.jit).parameters) - {"fun"}
_PLACING_KEYWORDS = ("backend", "device", "in_shardings", "out_shardings")


def _split_keywords(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Separates jax.jit's keywords from our options. Both have a `backend`: ours, unless it is the platform's name."""
    jax_keywords = {name: value for name, value in keywords.items() if name in _JAX_KEYWORDS and name != "backend"}
    compiler_options = jax_keywords.pop("compiler_options", None) or {}
    options = {
        name.removeprefix(_PREFIX): value for name, value in compiler_options.items() if name.startswith(_PREFIX)
    }
    jax_keywords["compiler_options"] = {n: value for n, value in compiler_options.items() if not n.startswith(_PREFIX)}
    options |= {name: value for name, value in keywords.items() if name not in _JAX_KEYWORDS}
    if keywords.get("backend") not in (None, PLATFORM):
        options["backend"] = keywords["backend"]
    unset = {name for name in _native.option_names() if options.get(name) is None}
    return jax_keywords, {
        name: os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        for name, value in options.items()
        if name not in unset
    }


class QnnFunction:
    """A function that runs on the qnn device. It is used as the result of `jax.jit` is."""

    def __init__(self, fun: Callable[..., Any], frozen_argnums: Any, keywords: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun = fun
        self._frozen_argnums = frozen_argnums
        self._jax_keywords, self._options = _split_keywords(keywords)
        _native.apply_settings(self._options)
        self._may_lack_library = self._options.get("placement", "").strip().lower() == "host"
        self._by_frozen_marks: dict[str, Any] = {}
        self._jitted = self._jit(self._options)
        self._frozen = None if frozen_argnums is None else FrozenArguments(fun, frozen_argnums, self._jax_keywords)

    def _jit(self, options: Mapping[str, str], **overrides: Any) -> Any:
        keywords = self._jax_keywords | overrides
        keywords["compiler_options"] = keywords["compiler_options"] | {_PREFIX + n: v for n, v in options.items()}
        if all(keywords.get(name) is None for name in _PLACING_KEYWORDS):
            # Nothing else in JAX both picks the device and moves committed arguments to it.
            keywords["backend"] = PLATFORM
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "backend and device argument", DeprecationWarning)
            return jax.jit(self._fun, **keywords)

    def specialize(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The jitted function that serves these arguments."""
        if self._may_lack_library:
            start_without_library()
            self._may_lack_library = False
        # A transformation changes the arguments of the program, so under one the plugin guesses what to freeze.
        if self._frozen is None or jit_internals.is_tracing():
            return self._jitted
        marks = self._frozen.marks(args, kwargs)
        if marks not in self._by_frozen_marks:
            # The marks go by position, so JAX must not prune unused arguments.
            self._by_frozen_marks[marks] = self._jit(self._options | {"frozen": marks}, keep_unused=True)
        return self._by_frozen_marks[marks]

    def dynamic_argnums(self, args: Sequence[Any]) -> list[int]:
        return FrozenArguments(self._fun, (), self._jax_keywords).dynamic(args)

    @property
    def guesses_weights(self) -> bool:
        return self._frozen is None

    def with_keywords(self, keywords: Mapping[str, Any]) -> "QnnFunction":
        merged = {"frozen_argnums": self._frozen_argnums, **self._jax_keywords, **self._options, **keywords}
        return QnnFunction(self._fun, merged.pop("frozen_argnums"), merged)

    def with_function(self, fun: Callable[..., Any]) -> "QnnFunction":
        return QnnFunction(fun, self._frozen_argnums, self._jax_keywords | self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.specialize(args, kwargs)(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.specialize(args, kwargs).trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.specialize(args, kwargs).lower(*args, **kwargs)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        for jitted in (self._jitted, *self._by_frozen_marks.values()):
            jitted.clear_cache()

    def __repr__(self) -> str:
        return f"<jax_qnn.jit of {self._fun!r}>"


def as_qnn_function(f: Callable[..., Any], keywords: Mapping[str, Any]) -> QnnFunction:
    """`f`, which may be plain or jitted in either way, with `keywords` on top of its own."""
    if not isinstance(f, QnnFunction):
        fun, own_keywords = jit_internals.unwrap(f)
        f = QnnFunction(fun, getattr(fun, "frozen_argnums", None), own_keywords)  # as a quantized function has
    return f.with_keywords(keywords) if keywords else f


@overload
def jit(f: Callable[..., Any], /, frozen_argnums: int | Sequence[int] | None = None, **options: Any) -> QnnFunction: ...
@overload
def jit(
    *, frozen_argnums: int | Sequence[int] | None = None, **options: Any
) -> Callable[[Callable[..., Any]], QnnFunction]: ...
def jit(
    f: Callable[..., Any] | None = None, /, frozen_argnums: int | Sequence[int] | None = None, **options: Any
) -> QnnFunction | Callable[[Callable[..., Any]], QnnFunction]:
    """Compiles `f` for the qnn device. Without `f`, returns a decorator.

    Args:
        f: A plain or jitted function.
        frozen_argnums: The positional arguments that are weights, to compile into the NPU's graphs as constants. None
            lets the plugin guess. A frozen argument that changes still gives the right answer.
        **options: The plugin's options, such as `soc` and `placement`, and any keyword of `jax.jit`.
    """
    if f is None:
        return lambda fun: jit(fun, frozen_argnums, **options)
    return as_qnn_function(f, options if frozen_argnums is None else {**options, "frozen_argnums": frozen_argnums})
