"""Runs the compiler's passes on a JAX function, through tests/passes/run_passes.c."""

import dataclasses
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import jax
import numpy as np
from jax._src.interpreters import mlir

from .bytecode import serialize

TOOL = os.environ.get("RUN_PASSES", Path(__file__).parents[2] / "build" / "tools" / "run_passes")
PIPELINE = ("all",)
NODE = re.compile(r"^  %[^=]*= (\w+)")


@dataclasses.dataclass
class Outcome:
    """The IR after the passes, and the host's results before and after them."""

    text: str
    before: list
    after: list

    def lines(self, op):
        """The outermost region's nodes of that op."""
        return [line for line in self.text.splitlines() if (found := NODE.match(line)) and found[1] == op]

    @property
    def ops(self):
        """How often each op stands in the outermost region, constants and their broadcasts aside."""
        found = (NODE.match(line) for line in self.text.splitlines())
        return Counter(match[1] for match in found if match and match[1] not in ("constant", "broadcast_in_dim"))

    @property
    def work(self):
        """The same, without the ops that only rearrange or convert."""
        return {op: count for op, count in self.ops.items() if op not in ("reshape", "transpose", "convert")}

    def assert_exact(self):
        for before, after in zip(self.before, self.after, strict=True):
            assert before.tobytes() == after.tobytes(), f"{before} became {after} in\n{self.text}"

    def assert_close(self):
        """NaN and infinities stay in place, and the rest moves by a few roundings of the largest value."""
        for before, after in zip(self.before, self.after, strict=True):
            slack = {"bfloat16": 3e-2, "float16": 4e-3}.get(before.dtype.name, 1e-5)
            before, after = before.astype(np.float64), after.astype(np.float64)
            size = np.abs(before[np.isfinite(before)]).max(initial=0)
            np.testing.assert_allclose(after, before, rtol=0, atol=slack * size, err_msg=self.text)


def read_arrays(path, types):
    data, arrays = path.read_bytes(), []
    for kind in types:
        arrays.append(np.frombuffer(data, kind.dtype, kind.size).reshape(kind.shape))
        data = data[arrays[-1].nbytes :]
    return arrays


def bytecode(jaxpr, arguments):
    """What JAX would send a plugin for `jaxpr`, whose closed-over arrays are the first of the `arguments`."""
    count = len(jaxpr.constvars)
    f = jax.jit(lambda *flat: jax.core.eval_jaxpr(jaxpr, flat[:count], *flat[count:]), keep_unused=True)
    module = f.trace(*arguments).lower(lowering_platforms=("qnn",)).compiler_ir()
    return serialize(mlir.module_to_bytecode(module))


def run_passes(f, *args, frozen=0, passes=PIPELINE):
    """Runs `passes` on `f`, with its first `frozen` arguments frozen, and whatever it closes over."""
    traced = jax.make_jaxpr(f)(*args)
    arrays = [np.asarray(leaf, jax.typeof(leaf).dtype) for leaf in (*traced.consts, *jax.tree.leaves(args))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program").write_bytes(bytecode(traced.jaxpr, arrays))
        with (folder / "arguments").open("wb") as file:
            file.writelines(array.tobytes() for array in arrays)
        count = len(traced.consts) + len(jax.tree.leaves(args[:frozen]))
        done = subprocess.run([TOOL, folder, str(count), *passes], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        results = [read_arrays(folder / side, traced.out_avals) for side in ("before", "after")]
    return Outcome(done.stdout, *results)


def normal(*shape, dtype=np.float32, seed=0):
    """Random numbers, which differ between shapes and between seeds."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
