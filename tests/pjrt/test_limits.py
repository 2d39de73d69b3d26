"""The limits of docs/limits.md: a program at one runs, and past one the error is clear, even under a cap on memory."""

import jax
import numpy as np
import pytest

from bytecode.test_stablehlo import T, X, chain_of_calls, main, run

MOST_NESTING, LARGEST_RANK = 256, 64


def nested_branches(depth):
    body = f"%y{depth} = stablehlo.negate %x : {T}"
    for i in reversed(range(depth)):
        body = f"""%y{i} = "stablehlo.if"(%true) ({{ {body}\n stablehlo.return %y{i + 1} : {T} }},
            {{ stablehlo.return %x : {T} }}) : (tensor<i1>) -> {T}"""
    return main(f"%true = stablehlo.constant dense<true> : tensor<i1>\n{body}\n%y = stablehlo.abs %y0 : {T}")


def through_rank(rank):
    wide = f"tensor<{'1x' * (rank - 2)}2x3xf32>"
    return main(f"""%wide = stablehlo.reshape %x : ({T}) -> {wide}
        %sum = stablehlo.add %wide, %wide : {wide}
        %y = stablehlo.reshape %sum : ({wide}) -> {T}""")


@pytest.mark.parametrize("placement", ["host", "auto"])
def test_programs_at_the_limits_run(qnn, monkeypatch, placement):
    monkeypatch.setenv("JAX_QNN_PLACEMENT", placement)
    np.testing.assert_array_equal(run(qnn, nested_branches(MOST_NESTING - 2), X), [X])
    np.testing.assert_array_equal(run(qnn, chain_of_calls(MOST_NESTING - 2, 1), X), [X])
    np.testing.assert_array_equal(run(qnn, through_rank(LARGEST_RANK), X), [2 * X])


@pytest.mark.parametrize(
    ("program", "message"),
    [(nested_branches(MOST_NESTING + 1), "more than 256 deep"), (through_rank(LARGEST_RANK + 1), r"\b64\b")],
    ids=["nesting", "rank"],
)
def test_a_program_past_a_limit_is_refused(qnn, program, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        run(qnn, program, X)


def test_too_much_is_refused_under_a_cap_on_memory(run_python):
    code = """
        import resource, jax, jax.numpy as jnp, jax_qnn, numpy as np
        from jaxlib.xla_client import CompileOptions, DeviceList

        def total(x):
            return jax_qnn.jit(jnp.sum)(x).item()

        qnn, ones, terabyte = jax.devices("qnn")[0], np.ones(3, np.float32), (1 << 19, 1 << 19)
        total(ones)
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (2 << 30),) * 2)
        for attempt in (
            lambda: jax_qnn.jit(lambda: jnp.zeros(terabyte))(),
            lambda: jax_qnn.jit(lambda x: jnp.sort(jnp.broadcast_to(x[0], terabyte) + jnp.arange(1 << 19))[0, 0])(ones),
            lambda: jax.device_put(np.broadcast_to(ones[0], terabyte), qnn),
            lambda: qnn.client.compile_and_load(EXPONENTIAL, DeviceList((qnn,)), CompileOptions()),
        ):
            try:
                attempt().block_until_ready()
            except jax.errors.JaxRuntimeError as error:
                print(error)
        print(total(ones))
    """
    exponential = chain_of_calls(depth=40, calls=2).replace("return %x :", f"%y = stablehlo.sine %x : {T} return %y :")
    *errors, total = run_python(code.replace("EXPONENTIAL", repr(exponential))).stdout.splitlines()
    assert len(errors) == 4
    assert all("out of memory while allocating 1099511627776 bytes" in error for error in errors[:3])
    assert "the program has more than about" in errors[3]
    assert total == "3.0"
