"""Other frameworks in our process, loaded before us or after. `make test-neighbours` installs them and runs this."""

import textwrap

import pytest

OURS = """
    import jax.numpy as jnp, jax_qnn
    def use_ours(size):
        x = np.eye(size, dtype=np.float32) * 2
        np.testing.assert_allclose(jax_qnn.jit(lambda x: x @ x, placement="strict")(x), x * 2, atol=0.01)
        np.testing.assert_allclose(jax_qnn.jit(jnp.linalg.inv, placement="host")(x), x / 4, atol=1e-6)
    use_ours(4)
"""

THEIRS = {
    "tensorflow": """
        import tensorflow as tf
        def use_theirs():
            f = tf.function(lambda x: tf.linalg.inv(x @ x))
            np.testing.assert_allclose(f(tf.eye(4) * 2), np.eye(4) / 4)
        use_theirs()
    """,
    "torch": """
        import torch
        def use_theirs():
            x = torch.eye(4) * 2
            np.testing.assert_allclose(torch.linalg.inv(x @ x), np.eye(4) / 4)
        use_theirs()
    """,
    # It opens the very library that we do, and frees its backend with its last session.
    "onnxruntime": """
        import os, onnx.parser, onnxruntime as ort, onnxruntime_qnn as qnn
        ort.disable_telemetry_events()
        ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
        def use_theirs():
            model = onnx.parser.parse_model(
                '<ir_version: 10, opset_import: ["": 20]> f (float[4,4] x) => (float[4,4] y) { y = MatMul(x, x) }')
            options = ort.SessionOptions()
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
            library = os.path.join(os.path.dirname(qnn.__file__), "libQnnHtp.so")
            options.add_provider_for_devices(devices, {"backend_path": library, "soc_model": "52"})
            session = ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
            x = np.eye(4, dtype=np.float32) * 2
            np.testing.assert_allclose(session.run(None, {"x": x})[0], x * 2, atol=0.01)
        use_theirs()
    """,
}

# A graph that was loaded before their latest use must still run after it.
TAKE_TURNS = """
    kept = jax_qnn.jit(lambda x: x @ x, placement="strict")
    for size in (5, 6):
        assert abs(kept(np.ones((2, 2), np.float32))[0, 0] - 2) < 0.01
        use_theirs()
        use_ours(size)
"""


@pytest.mark.parametrize("we_come", ["first", "second"])
@pytest.mark.parametrize("name", THEIRS)
def test_both_work_and_the_process_exits_cleanly(run_python, name, we_come):
    parts = [OURS, THEIRS[name]] if we_come == "first" else [THEIRS[name], OURS]
    code = "import numpy as np\n" + "".join(map(textwrap.dedent, [*parts, TAKE_TURNS]))
    run_python(code, JAX_QNN_LIBRARY_DIR=None)  # without the meter, so that the library is shared
