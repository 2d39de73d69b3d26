"""A change to a private part of JAX, which costs only its own feature if a release of JAX breaks it."""

import dataclasses
import functools
import operator
import pkgutil
from collections.abc import Callable
from typing import Any

import jax

from jax_qnn import _warnings

Function = Callable[..., Any]


class Refusal(Exception):
    """What a wrapper raises to fail a call on purpose. The caller gets `error`."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def private(name: str) -> Any:
    """Looks up "module" or "module:attribute" in `jax._src`."""
    module, _, attribute = name.partition(":")
    return pkgutil.resolve_name(f"jax._src.{module}:{attribute}")


class _Original:
    """JAX's own function during one call of a wrapper. It notes how the wrapper's call of it went."""

    __slots__ = ("arguments", "function", "has_returned", "result")

    def __init__(self, function: Function) -> None:
        self.function = function
        self.arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        self.has_returned = False
        self.result: Any = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.arguments = args, kwargs
        self.result = self.function(*args, **kwargs)
        self.has_returned = True
        return self.result

    def was_given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self.arguments is None:
            return False
        given_args, given_kwargs = self.arguments
        if len(given_args) != len(args) or list(given_kwargs) != list(kwargs):
            return False
        return all(map(operator.is_, (*given_args, *given_kwargs.values()), (*args, *kwargs.values())))


@dataclasses.dataclass(eq=False)
class Patch:
    name: str
    feature: str
    """What is lost without it."""
    apply: Callable[[], None]
    """Changes JAX, or checks that what the patch reads is there."""
    is_needed: bool = True
    """False on a version of JAX that does without it."""
    failure: str | None = None
    """The first error, from installing it or from a call."""
    wrappers: dict[str, Function] = dataclasses.field(default_factory=dict)

    def install(self) -> None:
        if not self.is_needed:
            return
        try:
            self.apply()
        except Exception as error:
            self._note_failure(error)

    def wrap(self, owner: str, attribute: str, wrapper: Function) -> None:
        """Replaces a function of a private module or class with its guarded wrapper."""
        holder = private(owner)
        setattr(holder, attribute, self.guard(getattr(holder, attribute), wrapper))

    def guard(self, function: Function, wrapper: Function) -> Function:
        """A function that calls `wrapper(function, ...)`, and does what `function` alone would if the wrapper fails.

        The wrapper calls `function` at most once. It may change the arguments only of a function that is safe to call
        again after an error, since only a second call tells whether the change was the cause.
        """
        key = wrapper.__name__
        self.wrappers[key] = wrapper

        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            original = _Original(function)
            try:
                return self.wrappers[key](original, *args, **kwargs)
            except Refusal as refusal:
                raise refusal.error from None
            except Exception as error:
                if original.has_returned:
                    self._note_failure(error)
                    return original.result
                if original.was_given(args, kwargs):
                    raise  # JAX would have raised it without us
                return self._call_unpatched(original, error, args, kwargs)

        return guarded

    def _call_unpatched(
        self, original: _Original, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        try:
            result = original.function(*args, **kwargs)
        except Exception as unpatched_error:
            # If JAX raised both errors, or both are of one type, the fault is in the caller's arguments.
            if original.arguments is not None or type(unpatched_error) is type(error):
                raise error from error.__cause__
            self._note_failure(error)
            raise
        self._note_failure(error)
        return result

    def _note_failure(self, error: Exception) -> None:
        if self.failure is not None:
            return
        self.failure = f"{type(error).__name__}: {error}"
        _warnings.warn(
            f"On JAX {jax.__version__} the qnn device goes without {self.feature}, since its patch {self.name} failed "
            f"({self.failure}). Update this package, or install an older JAX."
        )
