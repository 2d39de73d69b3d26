"""Classifies a photograph of a cat with ResNet-18."""

import jax
import numpy as np

import jax_qnn
from bench.workloads import data, resnet

CATS = {281: "tabby cat", 282: "tiger cat", 283: "Persian cat", 284: "Siamese cat", 285: "Egyptian cat"}

params, photo = resnet.load_params(), data.cat_photo(224)
classify = jax_qnn.jit(resnet.classify)

chances = np.asarray(jax.nn.softmax(classify(params, photo)[0]))
for label in np.argsort(-chances)[:3]:
    print(f"{chances[label]:4.0%}  {CATS.get(label, f'ImageNet class {label}')}")

report = jax_qnn.explain(classify, params, photo)
print(f"{report.graphs} NPU graph, {report.cycles:,} cycles {report.cycles_basis}. The costliest layer:")
print(report.costliest[0].what)
assert chances.argmax() in CATS and report.graphs == 1
