
# scheme="auto" on five pretrained models, and SmolLM2's perplexity; ARGS=mobilenet runs a part.
bench-quantized-auto: build $(call needs,bench)
	$(RUN) -m bench.quantized_auto $(ARGS)
