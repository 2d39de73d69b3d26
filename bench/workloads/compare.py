"""How far a result is from its reference. Outputs are paired in order and compared as flat arrays."""

import jax
import numpy as np

from bench.workloads import PyTree


def _pairs(got: PyTree, want: PyTree) -> list[tuple[np.ndarray, np.ndarray]]:
    pairs = list(zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True))
    if any(a.size != b.size for a, b in pairs):
        raise ValueError(f"sizes differ: {[(a.shape, b.shape) for a, b in pairs]}")
    return [(np.ravel(a).astype(np.float64), np.ravel(b).astype(np.float64)) for a, b in pairs]


def error(got: PyTree, want: PyTree) -> float:
    """Return max |got - want| / max |want| for the worst output."""
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in _pairs(got, want)]))


def cosine(got: PyTree, want: PyTree) -> float:
    """Return the cosine similarity of the worst output."""
    return float(np.min([a @ b / (np.linalg.norm(a) * np.linalg.norm(b)) for a, b in _pairs(got, want)]))
