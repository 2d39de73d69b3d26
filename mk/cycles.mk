.PHONY: cycles-table

# Rewrites the table that tests/cycles holds, and prints what changed. ARGS='cnn --dry-run' only shows a part.
cycles-table: build $(call needs,test)
	PYTHONPATH="$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m cycles.update $(ARGS)
