"""Lets a function with `frozen_argnums` give its weights back when it is deleted.

Such a function is jitted with `keep_unused`. For those, a cache of JAX 0.12 that holds its keys weakly has the key
itself as the value, so the program and its executable live until `jax.clear_caches()`.
"""

from typing import Any

from jax._src.interpreters import pxla


def install() -> None:
    cached: Any = pxla._dce_jaxpr
    evict = cached.evict_weakref

    def prune(jaxpr: Any, *args: Any, **kwargs: Any) -> Any:
        pruned = cached(jaxpr, *args, **kwargs)
        if pruned[0] is jaxpr:
            evict(jaxpr)
        return pruned

    vars(pxla)["_dce_jaxpr"] = prune
