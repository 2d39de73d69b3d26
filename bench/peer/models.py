"""The ONNX twin of each workload."""

from collections.abc import Callable

import jax
import numpy as np

from bench.peer import decoders, encoders
from bench.peer.graph import Graph
from bench.workloads import PyTree, Workload, gpt2, layers, minilm, resnet, smollm

Feeds = dict[str, np.ndarray]

MIRRORS: dict[Callable[..., PyTree], Callable[..., PyTree]] = {
    layers.dense: encoders.dense,
    layers.conv: encoders.conv,
    layers.attention: encoders.attention,
    minilm.encode: encoders.minilm_encode,
    resnet.classify: encoders.resnet_classify,
    gpt2.prefill: decoders.gpt2_prefill,
    gpt2.decode: decoders.gpt2_decode,
    smollm.decode: decoders.smollm_decode,
}


def build(work: Workload) -> tuple[bytes, Feeds]:
    """Return the serialised ONNX model and its feeds. Inputs and outputs are the JAX function's leaves, in order."""
    g = Graph()
    results = MIRRORS[work.fn](g, work.params, *jax.tree.map(g.input, work.inputs))
    return g.model(results, jax.eval_shape(work.fn, work.params, *work.inputs)).SerializeToString(), g.feeds
