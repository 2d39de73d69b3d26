"""Each `case_*` function of this folder gives on our device what it gives on JAX's CPU backend."""

import importlib
from pathlib import Path

import jax
import numpy as np
import pytest

from support.on_npu import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::jax_qnn.QnnWarning")

NPU_TOLERANCE = 2e-2
MODULES = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - {"__init__", "kit", "test_cases"})
CASES = {
    f"{module}.{name.removeprefix('case_')}": case
    for module in MODULES
    for name, case in vars(importlib.import_module(f"cases.{module}")).items()
    if name.startswith("case_")
}
NEVER_LAUNCHED = {"npu_numerics.nan_and_infinity_in_the_input"}
NEED_VERIFICATION = {"npu_numerics.tiny_gradients_survive"}
UNVERIFIED = [name for name in CASES if name.startswith("npu_") and name not in NEED_VERIFICATION]


def evaluate(case, device):
    """Complex results come back as their two parts."""
    with jax.default_device(device):
        result = case()
    assert {d for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array) for d in leaf.devices()} == {device}
    return jax.tree.map(lambda x: np.stack([x.real, x.imag]) if np.iscomplexobj(x) else np.array(x), result)


@pytest.mark.parametrize(
    ("name", "verify"), [*((name, "first") for name in CASES), *((name, "off") for name in UNVERIFIED)]
)
def test_a_case(npu, qnn, cpu, monkeypatch, name, verify):
    monkeypatch.setenv("JAX_QNN_TUNE", "off")
    monkeypatch.setenv("JAX_QNN_VERIFY", verify)
    case = CASES[name]
    with npu.watch() as seen:
        got = evaluate(case, qnn)
    assert_close(got, evaluate(case, cpu), getattr(case, "tolerance", NPU_TOLERANCE))
    if not hasattr(case, "tolerance"):
        assert (seen.launches == 0) == (name in NEVER_LAUNCHED)
