.PHONY: bench-quantized

# Accuracy and cycles of quantized models beside ONNX Runtime's; ARGS='resnet18 --no-peer' runs a part.
bench-quantized: build $(call needs,bench)
	$(RUN) -m bench.quantized $(ARGS)
