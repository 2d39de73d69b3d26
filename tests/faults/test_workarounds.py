"""Each fault of faults.def still exists, its workaround avoids it, and docs/faults.md says so."""

import jax
import pytest

import jax_qnn
from faults import table
from faults.measure import measure
from faults.programs import PROGRAMS
from faults.rows import FAULTS
from support.on_npu import call, normal

PRECISIONS = {
    "IN_FLOATS": {"float"},
    "IN_FLOATS_AT_LEAST": {"float"},
    "IN_FIXED_POINT": {"fixed point"},
    "IN_ANY": {"float", "fixed point"},
}


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_program_is_right_only_with_its_workaround(program):
    avoided, exposed = measure(program)
    assert avoided.outcome == "right"
    assert ("float16" in exposed.graph) == program.is_in_floats
    if FAULTS[program.fault].is_fixed_in(avoided.release):
        assert (exposed.graph, exposed.outcome) == (avoided.graph, "right")
    else:
        assert exposed.graph != avoided.graph
        assert exposed.outcome in ("wrong", "does not compile", "crashes")


def test_each_fault_has_a_program_in_each_of_its_precisions():
    found = {}
    for program in PROGRAMS:
        found.setdefault(program.fault, set()).add("float" if program.is_in_floats else "fixed point")
    assert found == {fault.id: PRECISIONS[fault.numbers] for fault in FAULTS.values()}


def test_the_page_is_current():
    page, head = table.PATH.read_text(), table.head()
    assert page[: len(head)] == head, "run `make faults-table`"
    priced = [row.split(" | ")[:2] for row in page[len(head) :].splitlines()]
    assert priced == [[f"| `{program.fault}`", program.scheme] for program in PROGRAMS], "run `make faults-table`"


def test_an_unknown_id_is_named():
    with pytest.raises(ValueError, match=r'skip_workarounds: no fault has the id "soft_minus"; docs/faults.md lists'):
        jax_qnn.jit(jax.nn.softplus, skip_workarounds="softplus, soft_minus")


def test_a_switch_changes_the_graph_and_is_not_served_the_cached_one(npu):
    def run(skipped):
        options = {"placement": "all", "verify": "off", "tune": "off", "skip_workarounds": skipped}
        _, seen, _ = call(npu, jax_qnn.jit(lambda x: jax.nn.softplus(x), **options), normal(0, 11, 37))
        return seen.compiles > 0, "ElementWiseNeuron" in seen.ops

    assert run("") == (True, False)
    assert run("") == (False, False)
    assert run("long_padding,softplus") == (True, True)
    assert run("softplus") == (False, True)
    assert run("") == (False, False)
