"""Writes what the installed version stores and computes into a new folder: python -m formats.record FOLDER."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import jax_qnn
from formats.models import MODELS, example
from support.meter import Meter
from support.on_npu import normal, weights

SCHEMES = ("w8a16", "w8a8", "w4a16", "w4a8", "w8", "w4")
OVERRIDES = {
    "cnn": {"stem": "float", "block/conv_1": "w4a8", "gate": "w8a16", "head/dense_0": "w4a16"},
    "encoder": {"layer/*/dense_?": "w4a8", "softmax_0": "w8a16", "layer/mlp/norm_0": "float", "embed": "w8a16"},
    "decoder": {"blocks/attention": "w8a16", "mlp/dense_4": "w4a8", "activation_*": "float", "head": "w8"},
}
MAX_ERROR = 0.05


def record_quantization(folder, name, model):
    """The calibration is searched in w4a8, so that it also names the layers that `max_error` raised."""
    path = folder / f"{name}.calibration.json"
    samples = [example(model, 100 + i) for i in range(16)]
    jax_qnn.quantize(model, samples, "w4a8", max_error=MAX_ERROR, progress=False).calibration.save(path)
    settings = {scheme: {"scheme": scheme} for scheme in SCHEMES}
    settings["overrides"] = {"scheme": "w8a8", "overrides": OVERRIDES[name]}
    lines = []
    for case, keywords in settings.items():
        g = jax_qnn.quantize(model, path, **keywords)
        result = [float(f"{number:.6g}") for number in np.ravel(g(example(model, 0)))]
        lines.append(json.dumps({"case": case, "keywords": keywords, "layers": g.layers, "result": result}))
    (folder / f"{name}.results.jsonl").write_text("\n".join(lines) + "\n")


def sorts_in_the_middle(x, w):
    with jax.named_scope("up"):
        x = jax.numpy.sort(jax.nn.relu(x @ w))
    return x @ w.T


def record_report(folder):
    report = jax_qnn.compare(sorts_in_the_middle, normal(0, 8, 16), weights(1, 16, 16), placement="all")
    root = f"{Path(__file__).parents[2]}/"
    (folder / "report.json").write_text(json.dumps(json.loads(report.to_json().replace(root, ""))) + "\n")


def record_executable(folder):
    """It is too small for the NPU, so only its stored option can put it there."""
    qnn = jax.devices("qnn")[0]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    arguments = jax.device_put((normal(0, 4, 8), weights(1, 8, 8)), qnn)
    compiled = jax_qnn.jit(jax.numpy.matmul, placement="all").lower(*arguments).compile()
    (folder / "matmul.executable").write_bytes(qnn.client.serialize_executable(compiled.runtime_executable()))


def main(path):
    Meter()
    folder = Path(path)
    folder.mkdir()
    for name, model in MODELS.items():
        record_quantization(folder, name, model)
    record_report(folder)
    record_executable(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
