"""Architectures from torchvision and transformers, priced here and on ONNX Runtime's QNN provider."""
