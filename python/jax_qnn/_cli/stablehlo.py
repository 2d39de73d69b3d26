"""Reads a StableHLO module as if `jax.export` had made it."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import deserialize_portable_artifact, ir, serialize_portable_artifact
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jax_qnn._internals.backends import PLATFORM

BYTECODE_MAGIC = b"ML\xefR"
_KINDS = {"i": "int", "ui": "uint", "f": "float", "bf": "bfloat"}


def _array_type(mlir_type: Any) -> jax.ShapeDtypeStruct:
    found = re.fullmatch(r"tensor<((?:\d+x)*)(i|ui|f|bf)(\d+)>", str(mlir_type))
    if not found:
        raise ValueError(f"its function main has the type {mlir_type}, and only real arrays of fixed shape will do")
    dtype = np.dtype("bool" if found[2] + found[3] == "i1" else _KINDS[found[2]] + found[3])
    if dtype.itemsize == 8:
        jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]
    return jax.ShapeDtypeStruct(tuple(map(int, found[1].split("x")[:-1])), dtype)  # type: ignore[no-untyped-call]


def _parse(path: Path) -> Any:
    data = path.read_bytes()
    if data.startswith(BYTECODE_MAGIC):
        return deserialize_portable_artifact(data, ir.Context.current)
    return ir.Module.parseFile(str(path))  # so that an op with no source of its own gets its line in this file


def read_stablehlo(path: Path) -> jax.export.Exported:
    with mlir.make_ir_context():
        try:
            module = _parse(path)
            entry: Any = ir.SymbolTable(module.operation)["main"]
            signature = entry.type
            takes, gives = ([_array_type(t) for t in types] for types in (signature.inputs, signature.results))
        except KeyError:
            raise ValueError(f"{path} has no function called main") from None
        except (ir.MLIRError, ValueError, jax.errors.JaxRuntimeError) as error:
            raise ValueError(f"cannot read {path} as StableHLO: {error}") from None
        serialized = serialize_portable_artifact(module, stablehlo.get_current_version(), True)

    def main(*_: Any) -> Any:
        zeros = [jax.numpy.zeros(result.shape, result.dtype) for result in gives]
        return zeros[0] if len(zeros) == 1 else zeros

    same_signature = jax.export.export(jax.jit(main, keep_unused=True), platforms=[PLATFORM])(*takes)
    return dataclasses.replace(same_signature, mlir_module_serialized=serialized)
