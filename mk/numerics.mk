.PHONY: fuzz fuzz-accuracy fuzz-layers faults-table

# The differential fuzzer: 5,000 random programs, or ARGS='--count 200 --seed 7'.
fuzz: build $(call needs,test)
	PYTHONPATH="$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m differential.compare $(ARGS)

# 10,000 random programs under the default options, held to a TPU's error; or ARGS='--first 500 --count 100'.
# The judge's matrices are so small that more BLAS threads would only spin.
fuzz-accuracy: build $(call needs,test)
	OPENBLAS_NUM_THREADS=1 PYTHONPATH="$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m differential.accuracy $(ARGS)

# Chains of real layers: 3,000 of them, or ARGS='--mode gradient --first 500 --count 100'.
fuzz-layers: build $(call needs,test)
	PYTHONPATH="$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m differential.chains $(ARGS)

# Rewrites docs/faults.md. The faults that are fixed by now are priced on an older release.
faults-table: build $(call needs,test) build/qnn-2.5.0/onnxruntime_qnn
	PYTHONPATH="$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m faults.table build/qnn-2.5.0
