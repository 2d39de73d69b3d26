"""Carries the plugin's warnings to Python's `warnings`."""

import atexit
import collections
import warnings

from jax_qnn import _native


class QnnWarning(RuntimeWarning):
    """Something to act on, such as a result that had to be computed again on the host."""


# What `warnings` raised under an "error" filter. An exception cannot cross the plugin, so it waits for sync().
_raised: collections.deque[Exception] = collections.deque(maxlen=16)


def warn(message: str) -> None:
    """Warns, and never raises."""
    try:
        warnings.warn(message, QnnWarning, stacklevel=3)
    except Exception as error:
        _raised.append(error)


_HANDLER = _native.WarningHandler(lambda message: warn(message.decode(errors="replace")))


def install_handler() -> None:
    _native.extension().set_warning_handler(_HANDLER)
    atexit.register(_native.extension().set_warning_handler, None)


def sync() -> None:
    """Waits for all work on the device, and delivers its warnings.

    A warning that a filter turns into an error is raised here. The error of a failed call is not: it comes with that
    call's results.
    """
    _native.wait_for_all_work()
    if _raised:
        raise _raised.popleft()
