.PHONY: fuzz fuzz-layers

# The differential fuzzer: 5,000 random programs, or ARGS='--count 200 --seed 7'.
fuzz: build $(call needs,test)
	PYTHONPATH="$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m differential.compare $(ARGS)

# Chains of real layers: 3,000 of them, or ARGS='--mode gradient --first 500 --count 100'.
fuzz-layers: build $(call needs,test)
	PYTHONPATH="$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m differential.chains $(ARGS)
