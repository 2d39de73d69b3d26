# The host executor against XLA:CPU. docs/jax-tests.md and docs/host.md give the results.
.PHONY: test-harnesses test-harnesses-once test-jax-suite bench-host

OLDEST_JAX := 0.10.2

# Every primitive harness, on the oldest JAX and on the newest that this Python can have.
test-harnesses:
	$(MAKE) test-harnesses-once JAX=$(OLDEST_JAX)
	$(MAKE) test-harnesses-once

test-harnesses-once: build $(call needs,test)
	$(RUN) tests/conformance/run.py --cache build/harness-references $(ARGS)

# JAX's own tests: make test-jax-suite JAX=0.10.2 CHECKOUT=path/to/jax
test-jax-suite: build $(call needs,test)
	$(if $(CHECKOUT),,$(error set CHECKOUT to a checkout of JAX at the tag of the version under test))
	$(RUN) tests/conformance/jax_suite.py "$(CHECKOUT)" $(ARGS)

bench-host: build $(call needs,bench)
	$(RUN) -m bench.host $(ARGS)
