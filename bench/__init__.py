"""Measures the plugin beside ONNX Runtime: `python -m bench`."""
