"""Makes a layout from `jax.experimental.layout` a hint.

Arrays on the device are always row-major, and say so. JAX would fail an assertion on finding that another order, which
changes no value, was not followed.
"""

from collections.abc import Sequence
from typing import Any

from jax._src.interpreters import pxla

from jax_qnn._internals.backends import PLATFORM


def install() -> None:
    get_layouts = pxla._get_layouts_from_executable

    def get_layouts_from_executable(executable: Any, inputs: Sequence[Any], outputs: Sequence[Any], *args: Any) -> Any:
        if any([*inputs, *outputs]) and getattr(executable, "client", None) and executable.client.platform == PLATFORM:
            inputs, outputs = [None] * len(inputs), [None] * len(outputs)
        return get_layouts(executable, inputs, outputs, *args)

    patched: Any = pxla
    patched._get_layouts_from_executable = get_layouts_from_executable
