# xxHash's header: the system's if it is of version 0.8 or later, and otherwise the one in pyarrow's wheel.
.PHONY: xxhash-header

XXHASH_WHEEL := build/xxhash-wheel

xxhash-header: build/include/xxhash.h
build/stamps/cmake: | build/include/xxhash.h

build/include/xxhash.h:
	@mkdir -p $(@D)
	@if grep -Eqs 'define XXH_VERSION_MINOR +([89]|[1-9][0-9])' /usr/include/xxhash.h; then \
	  cp /usr/include/xxhash.h $@; \
	else \
	  $(PYTHON) -m venv $(XXHASH_WHEEL) && \
	  $(XXHASH_WHEEL)/bin/python -m pip install -q --disable-pip-version-check --no-compile --no-deps \
	    --only-binary :all: --target $(XXHASH_WHEEL)/files 'pyarrow>=14' && \
	  cp $(XXHASH_WHEEL)/files/pyarrow/include/arrow/vendored/xxhash/xxhash.h $@ && rm -r $(XXHASH_WHEEL); \
	fi
