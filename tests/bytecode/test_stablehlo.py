"""Programs written in StableHLO, for what JAX's own lowering does not show: older ops, tuples, and abuse."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxlib import xla_client

X = np.arange(6, dtype=np.float32).reshape(2, 3)
T = "tensor<2x3xf32>"


def run(device, text, *arguments):
    executable = device.client.compile_and_load(text, xla_client.DeviceList((device,)), xla_client.CompileOptions())
    return [np.asarray(result) for result in executable.execute([jax.device_put(x, device) for x in arguments])]


def main(body, result=T):
    """A function of X that returns %y."""
    return f"func.func @main(%x: {T}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n"


PROGRAMS = {
    "broadcast": (
        main(f"%y = stablehlo.broadcast %x, sizes = [4] : ({T}) -> tensor<4x2x3xf32>", "tensor<4x2x3xf32>"),
        np.broadcast_to(X, (4, 2, 3)),
    ),
    "dot": (
        main(
            f"""%v = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
            %y = stablehlo.dot %x, %v : ({T}, tensor<3xf32>) -> tensor<2xf32>""",
            "tensor<2xf32>",
        ),
        X @ [1, 2, 3],
    ),
    "map": (
        main(f"""%y = "stablehlo.map"(%x, %x) ({{
            ^body(%a: tensor<f32>, %b: tensor<f32>):
              %two = stablehlo.constant dense<2.0> : tensor<f32>
              %product = stablehlo.multiply %a, %b : tensor<f32>
              %sum = stablehlo.add %product, %two : tensor<f32>
              stablehlo.return %sum : tensor<f32>
            }}) {{dimensions = array<i64: 0, 1>}} : ({T}, {T}) -> {T}"""),
        X * X + 2,
    ),
    "scalar bounds": (
        main(f"""%low = stablehlo.constant dense<1.0> : tensor<f32>
            %high = stablehlo.constant dense<4.0> : tensor<f32>
            %y = stablehlo.clamp %low, %x, %high : (tensor<f32>, {T}, tensor<f32>) -> {T}"""),
        X.clip(1, 4),
    ),
    "nested tuples": (
        main(f"""%negated = stablehlo.negate %x : {T}
            %inner = stablehlo.tuple %x, %negated : tuple<{T}, {T}>
            %outer = stablehlo.tuple %inner, %x, %inner : tuple<tuple<{T}, {T}>, {T}, tuple<{T}, {T}>>
            %last = stablehlo.get_tuple_element %outer[2]
                : (tuple<tuple<{T}, {T}>, {T}, tuple<{T}, {T}>>) -> tuple<{T}, {T}>
            %y = stablehlo.get_tuple_element %last[1] : (tuple<{T}, {T}>) -> {T}"""),
        -X,
    ),
    "unordered reduction axes": (
        main(
            f"""%zero = stablehlo.constant dense<0.0> : tensor<f32>
            %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1, 0]
                : ({T}, tensor<f32>) -> tensor<f32>""",
            "tensor<f32>",
        ),
        X.sum(),
    ),
    "portable QR": (
        main(
            f"""%packed:2 = stablehlo.custom_call @Qr(%x) : ({T}) -> ({T}, tensor<2xf32>)
            %square = stablehlo.slice %packed#0 [0:2, 0:2] : ({T}) -> tensor<2x2xf32>
            %y = stablehlo.custom_call @ProductOfElementaryHouseholderReflectors(%square, %packed#1)
                : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>""",
            "tensor<2x2xf32>",
        ),
        np.linalg.qr(X).Q,
    ),
    "dimension size": (
        main(f"%y = stablehlo.get_dimension_size %x, dim = 1 : ({T}) -> tensor<i32>", "tensor<i32>"),
        3,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_ops_that_jax_does_not_emit_run(qnn, name):
    text, expected = PROGRAMS[name]
    np.testing.assert_array_equal(run(qnn, text, X)[0], expected)


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 17])
def test_boolean_constants_are_read_in_every_encoding(qnn, size):
    constants = [np.ones(size, bool), np.zeros(size, bool), np.arange(size) == 0, np.arange(size) % 3 == 1]
    with jax.default_device(qnn):
        results = jax.jit(lambda x: [x ^ constant for constant in constants])(np.zeros(size, bool))
    np.testing.assert_array_equal(results, constants)


def test_collectives_on_one_device_give_back_their_input(qnn):
    def collect(x):
        gathered = lax.all_gather(lax.psum(x, "i"), "i", tiled=True) + lax.axis_index("i")
        moved = lax.all_to_all(lax.ppermute(gathered, "i", [(0, 0)]), "i", 0, 1, tiled=True)
        return lax.psum_scatter(moved, "i", tiled=True) + lax.ppermute(x, "i", [])

    rows = PartitionSpec("i")
    result = jax.jit(jax.shard_map(collect, mesh=Mesh([qnn], "i"), in_specs=rows, out_specs=rows))(X)
    assert result.devices() == {qnn}
    np.testing.assert_array_equal(result, X)


def test_a_composite_runs_its_decomposition(qnn):
    twice = lax.composite(lambda x: 2 * x, name="my.twice")
    np.testing.assert_array_equal(jax.jit(twice)(jax.device_put(X, qnn)), 2 * X)


def test_an_unknown_custom_call_is_named_with_its_line(qnn):
    call = jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct(X.shape, X.dtype))
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(jax.errors.JaxRuntimeError, match=rf'test_stablehlo.py:{line} in .*"my_kernel"'):
        jax.jit(lambda x: call(jnp.sin(x)))(jax.device_put(X, qnn)).block_until_ready()


def chain_of_calls(depth, calls):
    """Functions f0 ... f`depth`, of which each calls the next `calls` times."""
    text = main(f"%y = call @f0(%x) : ({T}) -> {T}")
    for i in range(depth):
        body = "".join(f"%x{j + 1} = call @f{i + 1}(%x{j}) : ({T}) -> {T}\n" for j in range(calls))
        text += f"func.func private @f{i}(%x0: {T}) -> {T} {{\n{body}return %x{calls} : {T}\n}}\n"
    return text + f"func.func private @f{depth}(%x: {T}) -> {T} {{ return %x : {T} }}"


REFUSED = {
    r"model.py:41: the op vhlo.torch_index_select_v1 is not supported": main(
        f"""%i = stablehlo.constant dense<[1, 0]> : tensor<2xi32>
        %y = "stablehlo.torch_index_select"(%x, %i) {{dim = 0 : i64, batch_dims = 0 : i64}}
            : ({T}, tensor<2xi32>) -> {T} loc("model.py":41:1)"""
    ),
    r'"main" calls itself': main(f"%y = call @main(%x) : ({T}) -> {T}"),
    r"more than 256 deep": chain_of_calls(depth=300, calls=1),
    r"with its calls inlined, the program has more than": chain_of_calls(depth=40, calls=2),
    r"a dynamic shape is not supported": main(
        f"%y = stablehlo.custom_call @f(%x) : ({T}) -> tensor<?xf32>", "tensor<?xf32>"
    ),
    r"lapack_sgetrf_ffi has the wrong operands, results or options": main(
        f"%y = stablehlo.custom_call @lapack_sgetrf_ffi(%x) : ({T}) -> {T}"
    ),
    r"too large to address": main(
        "%y = stablehlo.iota dim = 0 : tensor<1073741824x1073741824xf32>", "tensor<1073741824x1073741824xf32>"
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_program_beyond_us_gets_a_clear_error(qnn, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        run(qnn, REFUSED[message], X)
