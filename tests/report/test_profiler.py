"""jax.profiler shows the plugin's work."""

import gzip
import json

import jax
import jax.numpy as jnp

import jax_qnn
from support.on_npu import normal, weights


def traced(folder, work):
    with jax.profiler.trace(folder, create_perfetto_trace=True), jax.profiler.TraceAnnotation("all of it"):
        work()
        jax_qnn.sync()
    (file,) = folder.rglob("perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    return {event["name"]: event for event in events if event.get("ph") == "X"}


def is_inside(inner, outer, slack=1):
    return outer["ts"] - slack <= inner["ts"] <= inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + slack


def test_compiles_host_steps_and_launches_are_in_the_trace(tmp_path):
    w, x = weights(0, 24, 40), normal(1, 7, 24)
    f = jax_qnn.jit(lambda x: jnp.sort(x @ w), placement="all", tune="off")
    line = f.__wrapped__.__code__.co_firstlineno
    first = traced(tmp_path / "first", lambda: f(x))
    assert is_inside(first["compile for the host"], first["all of it"], slack=1000)
    assert is_inside(first["QNN compile"], first["compile NPU graphs"])
    assert is_inside(first["QNN execute"], first["launch"]) and is_inside(first["launch"], first["run"])
    assert f"test_profiler.py:{line}" in first["sort"]["args"]["of"]
    f(x).block_until_ready()
    later = traced(tmp_path / "later", lambda: f(x))
    assert "QNN execute" in later and "QNN compile" not in later
