"""Starts the backend for the host executor alone, after it has failed to start for want of Qualcomm's library."""

from jax.extend.backend import backends

from jax_qnn._internals.backends import PLATFORM, make_client
from jax_qnn._internals.patch import Function, Patch, Refusal, private


def _start(_: Function) -> None:
    with private("xla_bridge:_backend_lock"):
        started, errors = private("xla_bridge:_backends"), private("xla_bridge:_backend_errors")
        if PLATFORM not in errors:
            return
        try:
            started[PLATFORM] = make_client({"qnn_host_only": True})
        except RuntimeError as error:  # the plugin's own, such as for a bad option
            raise Refusal(error) from None
        del errors[PLATFORM]


def _check() -> None:
    for name in ("_backend_lock", "_backends", "_backend_errors"):
        private(f"xla_bridge:{name}")


PATCH = Patch("late_start", 'placement="host" where there is no QNN library', _check)
_start_if_possible = PATCH.guard(lambda: None, _start)


def start_without_library() -> None:
    if PLATFORM not in backends():
        _start_if_possible()
