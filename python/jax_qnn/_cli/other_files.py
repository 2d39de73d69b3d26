"""Says how to get from a model of another framework, or from a compiled file, to a program that the command takes."""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

from jax_qnn._cli.stablehlo import BYTECODE_MAGIC

WHAT_IT_TAKES = """\
The command takes a serialized jax.export.Exported, or StableHLO. To write one for a JAX function f and its arguments:
    pathlib.Path("model.jax").write_bytes(jax.export.export(jax.jit(f))(*arguments).serialize())
In Python, jax_qnn.explain(f, *arguments) and jax_qnn.export need no such file."""


class _Kind(NamedTuple):
    suffixes: tuple[str, ...]
    name: str
    way: str


_START = 1 << 20
_KINDS = (
    _Kind(
        (".keras", ".h5", ".hdf5"),
        "a Keras model",
        "With KERAS_BACKEND=jax, model = keras.saving.load_model(path) loads it, and f = lambda x: model(x) is a JAX "
        "function. See docs/keras.md.",
    ),
    _Kind(
        (".onnx", ".ort"),
        "an ONNX model",
        "JAX-QNN does not read ONNX. Start from the model that it was exported from: one in PyTorch becomes a JAX "
        "function with torchax (docs/torchax.md), and one in Keras is one already (docs/keras.md).",
    ),
    _Kind(
        (".pt", ".pth", ".pt2"),
        "a PyTorch file",
        "Load the module, and torchax.extract_jax(module) gives a JAX function. See docs/torchax.md.",
    ),
    _Kind(
        (".tflite", ".pb"),
        "a TensorFlow or LiteRT model",
        "Start from the model in Keras, with KERAS_BACKEND=jax. See docs/keras.md.",
    ),
    _Kind(
        (".safetensors", ".gguf", ".msgpack", ".ckpt", ".npy", ".npz"),
        "a file of arrays, with no program",
        "Load the weights into the model's JAX code. Its arguments go after the program, as .npy or .npz files.",
    ),
    _Kind((".py", ".ipynb"), "Python source", "The command does not run it. Have it write its function to a file."),
    _Kind(
        (".bin", ".bundle", ".dlc"),
        "a binary, such as one that is compiled already",
        "Start from the JAX function that it was exported from. jax-qnn-run runs what jax_qnn.export wrote, "
        "and its manifest has the estimated cycles.",
    ),
    _Kind((".json",), "JSON, such as a saved report or a manifest", "jax-qnn diff compares two saved reports."),
)


def _may_be_a_program(path: Path) -> bool:
    """An export may have any name, such as model.bin. It holds StableHLO's bytecode, and the file may be huge."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        is_text = path.suffix.lower() not in (".py", ".ipynb") and b"func.func" in data[:_START]
        return is_text or re.search(re.escape(BYTECODE_MAGIC) + rb".{1,9}StableHLO", data, re.DOTALL) is not None


def refuse_other_kinds(path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder, such as a checkpoint, and holds no program.\n{WHAT_IT_TAKES}")
    kind = next((kind for kind in _KINDS if path.suffix.lower() in kind.suffixes), None)
    if kind and not _may_be_a_program(path):
        raise ValueError(f"{path} seems to be {kind.name}. {kind.way}\n{WHAT_IT_TAKES}")
