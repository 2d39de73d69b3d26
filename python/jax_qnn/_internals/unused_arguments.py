"""Lets a function with `frozen_argnums` give its weights back when it is deleted.

Such a function is jitted with `keep_unused`. For those, a cache of JAX 0.11 and later that holds its keys weakly has
the key itself as the value, so the program and its executable live until `jax.clear_caches()`.
"""

from typing import Any

import jax

from jax_qnn._internals.patch import Function, Patch, private


def _apply() -> None:
    evict = private("interpreters.pxla:_dce_jaxpr").evict_weakref

    def prune_and_forget(prune: Function, jaxpr: Any, *args: Any, **kwargs: Any) -> Any:
        pruned = prune(jaxpr, *args, **kwargs)
        if pruned[0] is jaxpr:
            evict(jaxpr)
        return pruned

    PATCH.wrap("interpreters.pxla", "_dce_jaxpr", prune_and_forget)


PATCH = Patch(
    "unused_arguments", "freeing the weights of a deleted function", _apply, is_needed=jax.__version_info__ >= (0, 11)
)
