# Keras and torchax. Their packages are large, so CI leaves these out. See docs/keras.md and docs/torchax.md.
.PHONY: test-front-ends bench-zoo

test-front-ends: build $(call needs,test) $(call needs,keras) $(call needs,torch) $(call needs,clients)
	@$(call debian,chromium-headless-shell,chromium-headless-shell fonts-dejavu-core)
	$(PYTEST) -m front_ends $(ARGS)

bench-zoo: build $(call needs,bench) $(call needs,torch)
	$(RUN) -m bench.zoo $(ARGS)
