# Checks of behaviour in other people's processes, beyond those of `make test`. docs/limits.md gives the results.
.PHONY: fuzz-parsers fuzz-corpus fuzzers test-neighbours bench-scaling bench-long-running ops-table

PARSERS ?= $(notdir $(wildcard tests/fuzz/corpus/*))
FUZZ_SECONDS ?= 600
FUZZ := build/fuzz

# Needs clang and its runtime: on Debian, the packages clang and libclang-rt-dev. Only gcc defines the macro itself.
fuzzers: build/stamps/cmake
	@test -f $(FUZZ)/build.ninja || CC=clang $(CONFIGURE) -B $(FUZZ) -DJAX_QNN_SANITIZE=address,undefined,fuzzer-no-link \
	  -DCMAKE_BUILD_TYPE=None '-DCMAKE_C_FLAGS=-O1 -D__SANITIZE_ADDRESS__'
	@"$(TOOLS)/bin/ninja" -C $(FUZZ) $(addsuffix _fuzzer,$(PARSERS))

# An input that fails is left in build/fuzz. Once it is fixed, it belongs in tests/fuzz/corpus.
fuzz-parsers: fuzzers
	for parser in $(PARSERS); do mkdir -p $(FUZZ)/found/$$parser && $(FUZZ)/$${parser}_fuzzer -max_total_time=$(FUZZ_SECONDS) \
	  -timeout=60 -artifact_prefix=$(FUZZ)/ $(FUZZ)/found/$$parser tests/fuzz/corpus/$$parser || exit 1; done

# Adds to the corpus those inputs of the Python tests that reach new code.
fuzz-corpus: fuzzers build $(call needs,test)
	$(PYTEST) -p fuzz.collect $(ARGS)
	for parser in $$(ls $(FUZZ)/collected); do \
	  $(FUZZ)/$${parser}_fuzzer -merge=1 -use_counters=0 tests/fuzz/corpus/$$parser $(FUZZ)/collected/$$parser || exit 1; done

# TensorFlow and PyTorch take several GB, so they get an environment of their own.
NEIGHBOURS := $(CURDIR)/build/neighbours
test-neighbours: build build/stamps/neighbours
	"$(NEIGHBOURS)/bin/python" -m pytest -v tests/neighbours/beside_others.py $(ARGS)

build/stamps/neighbours: pyproject.toml
	$(PYTHON) -m venv "$(NEIGHBOURS)"
	@mkdir -p $(@D) && $(call requirements,test) > $@.txt
	"$(NEIGHBOURS)/bin/python" -m pip install -q --disable-pip-version-check -r $@.txt onnx tensorflow-cpu torch
	@touch $@

bench-scaling: build $(call needs,bench)
	$(RUN) -m bench.scaling $(ARGS)

bench-long-running: build $(call needs,bench)
	for scenario in jits kept-jits weights calls; do $(RUN) -m bench.long_running $$scenario $(ARGS) || exit 1; done

ops-table: build
	build/plugin/ops_table > docs/ops.md
