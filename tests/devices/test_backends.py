"""The other backends where they cannot run. `make test-backends` runs them."""

import jax
import numpy as np
import pytest

import jax_qnn
from support.on_npu import check_strict


@pytest.mark.parametrize(
    ("backend", "words"),
    [("gpu", "needs a Snapdragon's Adreno GPU"), ("cpu", "in the QAIRT SDK and in onnxruntime-qnn up to 2.3.0")],
)
def test_an_unusable_backend_says_what_it_needs_and_the_npu_still_works(npu, backend, words):
    x = np.eye(4, dtype=np.float32)
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"(?s)no usable libQnn{backend.capitalize()}.so.*{words}"):
        jax_qnn.jit(lambda x: x @ x, backend=backend, placement="all")(x).block_until_ready()
    check_strict(npu, lambda x: x @ x, x)
