"""Programs that JAX users really run, written as they would write them and not tuned to the NPU.

    work = WORKLOADS["minilm"]()
    jax.jit(work.fn)(work.params, *work.inputs)

Pretrained weights come from the Hugging Face Hub on first use. `python -m bench.workloads.check` shows that the models
are right.
"""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

PyTree = Any


@dataclasses.dataclass(frozen=True)
class Workload:
    """A pure JAX function and the NumPy arguments to call it with, as `fn(params, *inputs)`."""

    fn: Callable[..., PyTree]
    params: PyTree
    inputs: tuple[PyTree, ...]


def lazy(module: str, function: str, *args: int) -> Callable[[], Workload]:
    """Return a factory that imports its module, and what that needs, only when it is called."""
    return lambda: getattr(importlib.import_module(f"{__name__}.{module}"), function)(*args)


LAYERS = {
    "dense_512": lazy("layers", "dense_workload", 128, 512, 512),
    "dense_1024": lazy("layers", "dense_workload", 1024, 1024, 1024),
    "conv_64": lazy("layers", "conv_workload", 1, 64, 32, 32),
    "attention_128": lazy("layers", "attention_workload", 128, 512),
}
# Sizes that are thin, wide or no power of two, to show that a gain does not belong to the four above.
SHAPES = {
    "dense_1x1536x4096": lazy("layers", "dense_workload", 1, 1536, 4096),
    "dense_32x2048x256": lazy("layers", "dense_workload", 32, 2048, 256),
    "dense_200x384x1000": lazy("layers", "dense_workload", 200, 384, 1000),
    "dense_4096x128x128": lazy("layers", "dense_workload", 4096, 128, 128),
    "conv_112x3x32": lazy("layers", "conv_workload", 1, 112, 3, 32),
    "conv_4x28x128x128": lazy("layers", "conv_workload", 4, 28, 128, 128),
    "attention_64x256": lazy("layers", "attention_workload", 64, 256),
    "attention_197x768": lazy("layers", "attention_workload", 197, 768),
    "attention_512x512": lazy("layers", "attention_workload", 512, 512),
}
MODELS = {
    "minilm": lazy("minilm", "workload"),
    "resnet18": lazy("resnet", "workload"),
    "gpt2_prefill": lazy("gpt2", "prefill_workload"),
    "gpt2_decode": lazy("gpt2", "decode_workload"),
    "smollm_decode": lazy("smollm", "decode_workload"),
}
WORKLOADS = LAYERS | SHAPES | MODELS
