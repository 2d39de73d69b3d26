# The examples, and the checks of reports and exports that need other programs. See docs/export.md and bundle.md.
.PHONY: examples test-tutorial bench-report test-apps test-clients bench-export bench-library

EXAMPLES := quantize_and_export fine_tune_quantized train search_sentences classify_photo generate_text

examples: build $(call needs,examples)
	@for name in $(EXAMPLES); do echo "--- $$name"; $(RUN) examples/$$name.py || exit 1; done
	JAX_QNN_LIBRARY_DIR="$(QNN_LIBRARIES)" python/jax_qnn/lib/jax-qnn-run build/model.bin build/image.npy

# The code of docs/tutorial.md.
test-tutorial: build $(call needs,test) $(call needs,examples)
	PATH="$(TOOLS)/bin:$$PATH" $(PYTEST) tests/docs/tutorial.py $(ARGS)

bench-report: build $(call needs,bench)
	$(RUN) -m bench.report $(ARGS)

# The C programs of examples/apps. Whisper takes some minutes on the simulator.
test-apps: build $(call needs,test) $(call needs,examples)
	@$(call debian,espeak-ng,espeak-ng)
	$(PYTEST) -m apps -rP tests/library $(ARGS)

# ONNX Runtime, AI Hub's client, a browser, the JVM, another C library and another processor.
test-clients: build compiler-linux-aarch64 $(call needs,test) $(call needs,clients) $(call needs,hub)
	@$(call debian,chromium-headless-shell,chromium-headless-shell fonts-dejavu-core)
	@$(call debian,musl-gcc,musl-tools)
	@$(call debian,qemu-aarch64,qemu-user)
	@$(call debian,javac,default-jdk-headless)
	$(PYTEST) -m clients tests/export tests/library tests/report $(ARGS)

bench-export: build $(call needs,bench)
	$(RUN) -m bench.export $(ARGS)

bench-library: build $(call needs,runtime)
	$(RUN) -m bench.library
