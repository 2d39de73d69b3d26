"""The shared library in other people's processes: a C program, the JVM, another C library, and another processor."""

import json
import os
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_qnn import _native
from library import sample
from library.building import ROOT, build_with_cmake
from support.on_npu import assert_close, on_cpu

LIBRARY = _native.PLUGIN_PATH.with_name("libjaxqnn.so")
SAMPLE = ROOT / "tests/library/format_1.bundle"


def program(x):
    x = lax.while_loop(lambda x: abs(x).max() > 0.3, lambda x: jnp.tanh(x @ sample.W) / 2, abs(jnp.fft.fft(x)))
    return jnp.sort(x + jax.random.uniform(jax.random.key(1), x.shape))


@pytest.fixture
def run_client(bundled, tmp_path):
    """Builds client.c, and runs it on `program`. Returns what it printed, having checked any result."""
    bundle = bundled(program, sample.X)
    sample.X.tofile(tmp_path / "x")

    def run_client(compiler, folder, npu_use, *emulator, **variables):
        flags = [f"-I{ROOT}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-ljaxqnn", "-o", tmp_path / "client"]
        subprocess.run(
            [compiler, "-std=c99", "-pedantic", "-Werror", ROOT / "tests/library/client.c", *flags], check=True
        )
        command = [*emulator, "./client", bundle, npu_use, "x", "y"]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (int(done.stdout.startswith("failure")), "")
        if not done.returncode:
            assert_close(np.fromfile(tmp_path / "y", np.float32).reshape(sample.X.shape), on_cpu(program, sample.X))
        return done.stdout

    return run_client


def test_the_library_needs_only_libc_and_shows_only_its_header():
    def listing(*command):
        return subprocess.check_output([*command, LIBRARY], text=True).splitlines()

    header = (ROOT / "include/jax_qnn.h").read_text()
    shown = [line.split()[-1] for line in listing("nm", "-D", "--defined-only")]
    assert len(shown) == header.count("\nJAX_QNN_API ") and all(f"{name}(" in header for name in shown)
    needed = {line.split()[-1].strip("[]").split(".")[0] for line in listing("readelf", "-d") if "NEEDED" in line}
    assert {name for name in needed if not name.startswith("ld-")} <= {"libc", "libm", "libdl", "libpthread"}
    imported = {line.split()[-1].split("@")[0] for line in listing("nm", "-D", "--undefined-only")}
    assert not imported & {"exit", "_exit", "abort", "posix_spawn", "fork"}


def test_the_library_leaves_the_process_alone(run_client, npu, tmp_path):
    absent = {"JAX_QNN_LIBRARY_DIR": str(tmp_path)}
    assert run_client("cc", LIBRARY.parent, "preferred", **absent) == "ran on the host\n"
    assert run_client("cc", LIBRARY.parent, "required", **absent).startswith("failure 14: no usable libQnnHtp.so")
    folder = shutil.copytree(
        npu.folder, tmp_path / "with a skel", symlinks=True, ignore=shutil.ignore_patterns("cache")
    )
    (folder / "libQnnHtpV99Skel.so").touch()  # which the plugin would put on ADSP_LIBRARY_PATH
    with npu.watch() as seen:
        printed = run_client("cc", LIBRARY.parent, "required", CLIENT_LISTENS="1", JAX_QNN_LIBRARY_DIR=str(folder))
    assert seen.launches > 1 and "ran on the simulator of" in printed


@pytest.mark.clients
@pytest.mark.parametrize(
    ("compiler", "option", "emulator"),
    [
        ("musl-gcc", "-DCMAKE_C_COMPILER=musl-gcc", []),
        (
            "aarch64-linux-gnu-gcc",
            f"-DCMAKE_TOOLCHAIN_FILE={ROOT}/cmake/toolchains/linux-aarch64.cmake",
            ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
        ),
    ],
    ids=["musl", "aarch64"],
)
def test_on_another_platform_with_no_npu_the_host_takes_over(run_client, tmp_path, compiler, option, emulator):
    options = [option, "-DCMAKE_BUILD_TYPE=None", "-DJAX_QNN_WERROR=ON"]
    folder = build_with_cmake(ROOT, tmp_path / "build", *options, targets=["jaxqnn"])
    assert (
        run_client(compiler, folder, "preferred", *emulator, JAX_QNN_LIBRARY_DIR=str(tmp_path)) == "ran on the host\n"
    )


@pytest.mark.clients
def test_the_java_classes_on_the_desktops_jvm(tmp_path, npu):
    options = ["-DJAX_QNN_JNI=ON", "-DCMAKE_BUILD_TYPE=None", "-DJAX_QNN_WERROR=ON"]
    folder = build_with_cmake(ROOT, tmp_path / "build", *options, targets=["jaxqnn_jni"])
    sources = [*ROOT.glob("android/java/org/jaxqnn/*.java"), ROOT / "tests/library/JavaClient.java"]
    subprocess.run(
        ["javac", "--release", "8", "-Xlint:all,-options,-try", "-Werror", "-d", folder, *sources], check=True
    )
    java = ["java", "-Xcheck:jni", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", f"-Djava.library.path={folder}"]
    with npu.watch() as seen:
        output = subprocess.check_output([*java, "-cp", folder, "JavaClient", SAMPLE], encoding="utf-8")
    said = dict(line.split("=", 1) for line in output.splitlines() if "=" in line)
    assert "WARNING" not in output
    assert (said["port"], said["counts"], seen.launches) == ("x float32 [4, 16]", "2 0", 5)
    assert_close(np.float32(json.loads(said["rank"])).reshape(4, 16), on_cpu(sample.rank, sample.X))
    assert_close(
        np.float32(json.loads(said["cache"])).reshape(8, 16), np.outer(np.arange(8) < 3, sample.X[0] @ sample.W)
    )
    assert said["stateless"] == "3 remember keeps state, and state is NULL"
    assert (said["short"], said["closed"]) == ("cache takes 512 bytes, not 3", "it is closed")
    assert said["absent"] == "5 cannot read absent 😀.bundle: No such file or directory"
