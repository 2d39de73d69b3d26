.PHONY: fuzz

# The differential fuzzer: 5,000 random programs, or ARGS='--count 200 --seed 7'.
fuzz: build $(call needs,test)
	PYTHONPATH="$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m differential.compare $(ARGS)
