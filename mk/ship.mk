# The examples, and the checks of reports and exports that need other programs. See docs/export.md.
.PHONY: examples test-clients bench-export

EXAMPLES := quantize_and_export train search_sentences classify_photo generate_text

examples: build $(call needs,examples)
	@for name in $(EXAMPLES); do echo "--- $$name"; $(RUN) -m examples.$$name || exit 1; done
	JAX_QNN_LIBRARY_DIR="$(QNN_LIBRARIES)" python/jax_qnn/lib/jax-qnn-run build/model.bin build/image.npy

# ONNX Runtime, AI Hub's client, a browser, and another C library.
test-clients: build $(call needs,test) $(call needs,clients) $(call needs,hub)
	@$(call debian,chromium-headless-shell,chromium-headless-shell fonts-dejavu-core)
	@$(call debian,musl-gcc,musl-tools)
	$(PYTEST) -m clients tests/export tests/report $(ARGS)

bench-export: build $(call needs,bench)
	$(RUN) -m bench.export $(ARGS)
