"""Lets Flax's NNX import on JAX 0.12.2. Up to 0.12.12 it asks a private table, now gone, which types are pytrees."""

import jax
from jax._src import tree_util


class _PytreeTypes:
    def __contains__(self, kind: type) -> bool:
        return jax.tree_util.is_tree_node(kind)


def allow_import() -> None:
    vars(tree_util).setdefault("_registry", _PytreeTypes())
