"""What a checkpoint holds, whatever its format, and the checks of its tensors."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping

import numpy as np

from .llama import Config, Params
from .text import Tokenizer

Shapes = dict[str, tuple[int, ...]]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    config: Config
    tokenizer: Tokenizer
    read_params: Callable[[], Params]
    """Until this is called, no weight is read or downloaded."""


def check_family(source: object, family: object, known: Collection[str]) -> None:
    if not isinstance(family, str) or family not in known:
        raise ValueError(f"{source} is a model of the family {family!r}, and the known ones are {', '.join(known)}")


def _layer_shapes(config: Config) -> Shapes:
    width, hidden = config.width, config.hidden
    q, kv = config.heads * config.head_dim, config.kv_heads * config.head_dim
    attention: Shapes = {"attention_norm": (width,), "q": (q, width), "k": (kv, width), "v": (kv, width)}
    mlp: Shapes = {"mlp_norm": (width,), "gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    return attention | {"out": (width, q)} | mlp


def count_weights(config: Config) -> int:
    """The embedding counts twice even if it is tied, since the NPU holds the head in another form."""
    return config.layers * sum(map(math.prod, _layer_shapes(config).values())) + 2 * config.words * config.width


def gather_params(
    source: object,
    config: Config,
    family: str,
    stems: Mapping[str, str],
    stored: Collection[str],
    read: Callable[[str], np.ndarray],
) -> Params:
    """Reads each tensor that `config` calls for, and any bias beside a layer's matrix.

    `stems` has the checkpoint's name for each of ours, with `{}` for the layer's number, and without ".weight". If it
    has none for the head, that is tied. `stored` are the names of the tensors that `read` can give.
    """

    def tensor(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in stored:
            raise ValueError(f"{source} lacks the tensor {name}")
        array = read(name)
        if array.shape != shape:
            raise ValueError(f"{source}: {name} has shape {array.shape}, but the configuration calls for {shape}")
        if array.dtype.name not in ("bfloat16", "float16", "float32"):
            raise ValueError(f"{source}: {name} has type {array.dtype}, which is not bfloat16, float16 or float32")
        return array

    def layer(index: int) -> Params:
        shapes = _layer_shapes(config)
        if family == "qwen3":
            shapes |= {"q_norm": (config.head_dim,), "k_norm": (config.head_dim,)}
        params = {}
        for name, shape in shapes.items():
            stem = stems[name].format(index)
            params[name] = tensor(f"{stem}.weight", shape)
            if f"{stem}.bias" in stored or (family == "qwen2" and name in ("q", "k", "v")):
                params[f"{name}_bias"] = tensor(f"{stem}.bias", shape[:1])
        return params

    if f"{stems['q'].format(config.layers)}.weight" in stored:
        raise ValueError(f"{source} has more layers than the {config.layers} of its configuration")
    table = config.words, config.width
    outer: Shapes = {"words": table, "norm": (config.width,), "head": table}
    params: Params = {name: tensor(f"{stems[name]}.weight", shape) for name, shape in outer.items() if name in stems}
    return params | {"layers": [layer(index) for index in range(config.layers)]}
