"""Serializes each .mlir of the tests into a .mlirbc, as jaxlib does before it calls a plugin."""

from pathlib import Path

from jaxlib import _jax

VERSION = "1.17.0"  # that of the oldest jaxlib that we support

if __name__ == "__main__":
    for source in Path(__file__).parents[1].glob("*/*.mlir"):
        bytecode = _jax.mlir.serialize_portable_artifact(source.read_text(), VERSION, use_mixed_serialization=True)
        source.with_suffix(".mlirbc").write_bytes(bytecode)
