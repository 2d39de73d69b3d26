"""A pytest plugin that keeps each program and each set of compile options that the tests give to JAX's compiler.

`make fuzz-corpus` runs it, and keeps those that reach new code. Source locations name local paths, so they are dropped.
"""

import hashlib
from pathlib import Path

import pytest
from jax._src import compiler

from support.bytecode import serialize

FOLDER = Path("build/fuzz/collected")
LARGEST_INPUT = 4096


def keep(parser, data):
    if len(data) <= LARGEST_INPUT:
        (FOLDER / parser).mkdir(parents=True, exist_ok=True)
        (FOLDER / parser / hashlib.sha1(data).hexdigest()).write_bytes(data)


@pytest.fixture(autouse=True)
def collect(monkeypatch):
    compile_and_load = compiler.backend_compile_and_load

    def keep_and_compile(backend, module, devices, options, *rest):
        if backend.platform == "qnn":
            text = module.operation.get_asm(enable_debug_info=False)
            keep("bytecode", serialize(text))
            ours = type(options)()
            ours.env_option_overrides = [pair for pair in options.env_option_overrides if "/" not in str(pair)]
            keep("options", ours.SerializeAsString())
        return compile_and_load(backend, module, devices, options, *rest)

    monkeypatch.setattr(compiler, "backend_compile_and_load", keep_and_compile)
