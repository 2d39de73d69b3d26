"""What export writes: the binary, the DLC and the manifest."""

import hashlib
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from support.on_npu import assert_close, normal, on_cpu, weights

PARAMS = {"up": weights(0, 32, 512), "down": weights(1, 512, 32), "positions": normal(2, 9, 32)}
X = normal(3, 4, 32)


def model(params, x):
    y = jax.nn.relu((x + params["positions"][: len(x)]) @ params["up"]) @ params["down"]
    return {"logits": y, "top": y.max()}


def export(f, *args, **options):
    return jax_qnn.export(f, *args, **{"tune": "off"} | options)


def test_the_manifest_describes_the_binary_which_gives_what_jax_gives(tmp_path, run_exported):
    path = tmp_path / "modèle à 模型.bin"
    manifest = export(model, PARAMS, X, path=path, soc="8 Gen 3")
    assert sorted(tmp_path.iterdir()) == [path, tmp_path / f"{path.name}.json"]
    assert manifest == json.loads((tmp_path / f"{path.name}.json").read_text())
    assert (manifest["sha256"], manifest["bytes"]) == (
        hashlib.sha256(path.read_bytes()).hexdigest(),
        path.stat().st_size,
    )
    assert manifest["chip"] == {"soc": "SM8650", "name": "8 Gen 3", "id": 57, "hexagon": 75, "vtcm_mb": 8}
    assert manifest["qairt_version"].startswith("v2.")
    (function,) = manifest["functions"]
    assert [(port["name"], port["shape"]) for port in function["inputs"] + function["outputs"]] == [
        ("x", [4, 32]),
        ("output_logits", [4, 32]),
        ("output_top", []),
    ]
    assert function["frozen"] == ["params['down']", "params['positions']", "params['up']"]
    assert 0 < function["verified_error"] < 5e-3
    in_jax = jax.block_until_ready(jax_qnn.jit(model, frozen_argnums=0, placement="all", tune="off")(PARAMS, X))
    assert_close(run_exported(path, function, X), jax.tree.leaves(in_jax), tolerance=1e-6)


def test_several_functions_share_their_weights(tmp_path, run, run_exported):
    big = {"up": weights(0, 32, 4096), "down": weights(1, 4096, 32), "positions": normal(2, 9, 32)}
    functions = {"prefill": (model, big, X), "decode": (model, big, X[:1])}
    shared = export(functions, path=tmp_path / "shared.bin")
    apart = export(functions, path=tmp_path / "apart.bin", share_weights=False, verify="off")
    weight_bytes = 2 * 32 * 4096 * 2
    assert shared["bytes"] < apart["bytes"] - 0.9 * weight_bytes
    assert [function["verified_error"] < 5e-3 for function in shared["functions"]] == [True, True]
    for function, x in zip(apart["functions"], (X, X[:1]), strict=True):
        assert_close(run_exported(tmp_path / "apart.bin", function, x), jax.tree.leaves(on_cpu(model, big, x)))
    np.save(tmp_path / "x.npy", X)
    assert "the binary has prefill, decode" in run(tmp_path / "shared.bin", tmp_path / "x.npy").stderr
    assert "share_weights=False" in run(tmp_path / "shared.bin", tmp_path / "x.npy", "--function=prefill").stderr


@pytest.mark.parametrize("soc", ["8 Gen 3", "QCM6490"])
def test_a_quantized_function_has_encodings_at_its_ports(tmp_path, run_exported, soc):
    samples = normal(4, 32, 4, 32)
    f = jax_qnn.quantize(lambda x: jax.nn.relu(x @ PARAMS["up"]) @ PARAMS["down"], samples, scheme="w8a8")
    (function,) = export(f, samples[0], path=tmp_path / "model.bin", soc=soc)["functions"]
    for port in function["inputs"] + function["outputs"]:
        assert (port["dtype"], port["tensor"]["dtype"]) == ("float32", "uint8")
        assert port["tensor"]["encoding"]["scale"] > 0 > port["tensor"]["encoding"]["offset"]
    assert_close(run_exported(tmp_path / "model.bin", function, samples[1]), [on_cpu(f, samples[1])], tolerance=0.02)


def test_a_chip_without_16_bit_weights_gets_none(tmp_path, run_exported):
    def attend(x):
        return (x @ PARAMS["up"][:, :32]) @ (x @ PARAMS["up"][:, 32:64]).T

    f = jax_qnn.quantize(attend, normal(4, 8, 4, 32), scheme="w8a16")
    (function,) = export(f, X, path=tmp_path / "model.bin", soc="QCM6490")["functions"]
    in_jax = np.asarray(jax_qnn.jit(f, soc="QCM6490", placement="strict", tune="off")(X))
    assert_close(run_exported(tmp_path / "model.bin", function, X), [in_jax], tolerance=1e-6)


def test_the_logits_of_a_w4_model_leave_as_16_bit_integers(check_export):
    def head(x):
        return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6) @ weights(5, 64, 6016)

    function = check_export(jax_qnn.quantize(head, scheme="w4"), [normal(6, 1, 64)], [normal(7, 1, 64) * 50])
    assert function["outputs"][0]["tensor"]["dtype"] == "uint16"


def test_float16_ports_cost_what_they_do_in_jax(tmp_path, run_exported):
    def dense(x):
        return jax.nn.relu(x @ weights(5, 512, 512))

    x = normal(6, 512, 512)
    (function,) = jax_qnn.export(dense, x, path=tmp_path / "model.bin", verify="off")["functions"]
    assert function["estimated_cycles"] == jax_qnn.explain(dense, x).cycles
    assert_close(run_exported(tmp_path / "model.bin", function, x), [on_cpu(dense, x)])


def test_a_dlc_loads_through_qnn_system(tmp_path, run_python, run):
    path = tmp_path / "modèle 1.dlc"
    manifest = export(model, PARAMS, X, path=path, format="dlc")
    assert (manifest["format"], manifest["sha256"]) == ("dlc", hashlib.sha256(path.read_bytes()).hexdigest())
    (tmp_path / "cut.dlc").write_bytes(path.read_bytes()[:2000])
    code = f"""
        import os
        from ctypes import *
        providers, count = POINTER(POINTER(c_void_p))(), c_uint32()
        system = CDLL(os.path.realpath(os.environ["JAX_QNN_LIBRARY_DIR"] + "/libQnnSystem.so"))
        assert system.QnnSystemInterface_getProviders(byref(providers), byref(count)) == 0
        FIRST_FUNCTION, OPEN_DLC = 4, 8
        open_dlc = CFUNCTYPE(c_uint64, c_void_p, c_char_p, POINTER(c_void_p))(providers[0][FIRST_FUNCTION + OPEN_DLC])
        print("loads:", [open_dlc(None, os.fsencode(name), c_void_p()) == 0 for name in ({path.name!r}, "cut.dlc")])
    """
    assert "loads: [True, False]" in run_python(code).stdout
    assert 'Export with format="context"' in run(path).stderr


def test_a_wrong_result_writes_nothing_and_leaves_the_old_files(tmp_path, npu):
    path = tmp_path / "model.bin"
    export(model, PARAMS, X, path=path, verify="off")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with npu.fault("corrupt"), pytest.raises(ValueError, match=r"% off the host's, so nothing was written"):
        export(model, PARAMS, X[:2], path=path)
    with npu.fault("crash compile"), pytest.raises(ValueError, match="the process of Qualcomm's compiler"):
        export(model, PARAMS, X[:3], path=path)
    with npu.fault("refuse Relu"), pytest.raises(ValueError, match=r"test_files\.py:\d+.*Relu"):
        export(model, PARAMS, X[:3], path=path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent/model.bin", "its folder does not exist"), ("file/model.bin", "Not a directory"), (".", "it is a folder")],
)
def test_an_unwritable_path_fails_before_any_compile(tmp_path, npu, name, cause):
    (tmp_path / "file").touch()
    with npu.watch() as seen, pytest.raises(OSError, match=cause) as raised:
        export(model, PARAMS, X, path=tmp_path / name)
    assert (raised.value.filename, seen.compiles) == (str(tmp_path / name), 0)


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ((model, PARAMS, X), {"format": "tflite"}, "the valid ones are context, dlc"),
        ((model, PARAMS, X), {"soc": ["8 Gen 3", "8 Elite"]}, "once for each soc"),
        ((model, PARAMS, X), {"soc": "QCM6490"}, r"takes no floats.*jax_qnn\.quantize"),
        ((model, PARAMS, X), {"frozen_argnums": (0, 1)}, "reads no input"),
        ((model, PARAMS, X), {"ranges": {"ids": (0, 3)}}, '"ids", which is no integer input'),
        ((lambda i: jnp.asarray(X)[i], np.arange(3)), {"ranges": {"i": (0, 1)}}, "i holds 2, which is outside"),
        ((lambda x: jnp.log(x), X), {}, "log: on these arguments, its operand is outside"),
        (({"a b": (model, PARAMS, X)},), {}, "cannot name a QNN graph"),
    ],
)
def test_bad_requests(tmp_path, args, options, words):
    with pytest.raises(ValueError, match=words):
        export(*args, path=tmp_path / "model.bin", **options)
    assert list(tmp_path.iterdir()) == []
