"""The same work on ONNX Runtime's QNN execution provider, in ONNX graphs that are tuned for this NPU."""
