# Each target does its own set-up under build/, from python3 (3.11 or later), a C compiler and make.
#   PYTHON=python3.12  the interpreter; each version has its own environment
#   JAX=0.10.2         the version of JAX; by default the newest that pip resolves
#   ARGS='-k donation' passed to pytest or to the benchmark

PYTHON ?= python3
SANITIZE ?= address,undefined
CMAKE_FLAGS ?=

VERSION := $(shell $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) and print("%d.%d" % sys.version_info[:2])')
ifeq ($(VERSION),)
$(error $(PYTHON) is not Python 3.11 or later; name one that is, as in make PYTHON=python3.12)
endif

VENV := $(CURDIR)/build/venv-$(VERSION)$(if $(JAX),-jax$(JAX))
TOOLS := $(CURDIR)/build/tools
RESULTS := $(CURDIR)/build/results
comma := ,
SANITIZED := build/$(subst $(comma),-,$(SANITIZE))
JOBS := $(shell getconf _NPROCESSORS_ONLN)

RUN := PYTHONPATH="$(CURDIR)/python" "$(VENV)/bin/python"
PYTEST = $(RUN) -m pytest -q --junitxml="$(RESULTS)/$@-$(VERSION).xml"
CONFIGURE := "$(TOOLS)/bin/cmake" -S . -G Ninja -DCMAKE_MAKE_PROGRAM="$(TOOLS)/bin/ninja" -DJAX_QNN_TESTS=ON \
  --log-level=WARNING $(CMAKE_FLAGS)
QNN_LIBRARIES = $$($(RUN) -c 'import importlib.util as u; print(*u.find_spec("onnxruntime_qnn").submodule_search_locations)')
CTEST = JAX_QNN_LIBRARY_DIR="$(QNN_LIBRARIES)" "$(TOOLS)/bin/ctest" -j $(JOBS) --output-on-failure --timeout 300
# The paths that clang's analyzer follows in each function. At its default, it alone takes half of CI's time.
ANALYZER_BUDGET := $(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=40000)
C_FILES = $(shell find include src tests tools -name '*.[ch]')
CLIENT_FILES = $(shell find android examples -name '*.c') # built apart, so clang-tidy has no commands for them

# Prints the requirements of pyproject.toml: the package's own, and those of the named extra.
requirements = $(PYTHON) -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
  print(*p["dependencies"], *p["optional-dependencies"].get("$(1)", ()), sep="\n")'
needs = build/stamps/$(notdir $(VENV))/$(1)

.PHONY: demo build test test-c test-python test-slow test-install test-ecosystem sanitize lint format bench bench-llm upgrade-jax clean
.NOTPARALLEL:

demo: build $(call needs,runtime)
	@$(RUN) examples/dense.py

build: build/stamps/cmake
	@test -f build/plugin/build.ninja || $(CONFIGURE) -B build/plugin -DJAX_QNN_INPLACE=ON
	@"$(TOOLS)/bin/ninja" -C build/plugin

test: test-c test-python

test-c: build $(call needs,runtime)
	$(CTEST) --test-dir build/plugin --output-junit "$(RESULTS)/$@.xml"

test-python: build $(call needs,test)
	$(PYTEST) -n auto --maxprocesses 4 $(ARGS)

test-slow: $(call needs,bench) $(call needs,ecosystem)
test-slow test-install: test-%: build $(call needs,test)
	$(PYTEST) -m $* $(ARGS)

test-ecosystem: build $(call needs,test) $(call needs,ecosystem)
	$(PYTEST) -m ecosystem $(ARGS)

sanitize: build/stamps/cmake $(call needs,runtime)
	@test -f $(SANITIZED)/build.ninja || \
	  $(CONFIGURE) -B $(SANITIZED) -DJAX_QNN_SANITIZE=$(SANITIZE) -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-Og
	@"$(TOOLS)/bin/ninja" -C $(SANITIZED)
	$(CTEST) --test-dir $(SANITIZED) --output-junit "$(RESULTS)/$(notdir $(SANITIZED)).xml"

lint: build $(call needs,lint)
	@"$(VENV)/bin/clang-format" --dry-run -Werror $(C_FILES) $(CLIENT_FILES)
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/mypy"
	$(RUN) .ci/check_includes.py
	@mkdir -p build/tidy && sed 's/-fvect-cost-model=[a-z]*//' build/plugin/compile_commands.json \
	  > build/tidy/compile_commands.json # clang does not know that flag of gcc
	@echo clang-tidy; echo $(filter %.c,$(C_FILES)) | xargs -n 1 -P $(JOBS) "$(VENV)/bin/clang-tidy" -p build/tidy \
	  --quiet --extra-arg=-fno-caret-diagnostics --extra-arg=-Wno-unknown-warning-option $(ANALYZER_BUDGET)

format: $(call needs,lint)
	@"$(VENV)/bin/clang-format" -i $(C_FILES) $(CLIENT_FILES)
	"$(VENV)/bin/ruff" format

bench-llm: build $(call needs,bench)
	$(RUN) -m bench.llm $(ARGS)

bench: build $(call needs,bench)
	$(RUN) -m bench.dispatch
	$(RUN) -m bench $(ARGS)

# Installs one extra of pyproject.toml ahead of the targets that need it.
install-%: $(call needs,%) ;
.PRECIOUS: $(call needs,%)

# An environment keeps the JAX that it was made with. This takes the newest that pyproject.toml allows.
upgrade-jax: $(call needs,runtime)
	"$(VENV)/bin/python" -m pip install -q --disable-pip-version-check --upgrade "$$(grep '^jax[<>=]' $<.txt)"
	@"$(VENV)/bin/python" -m pip list --disable-pip-version-check | grep '^jax'

clean:
	rm -rf build python/jax_qnn/lib

build/stamps/cmake:
	$(PYTHON) -m venv "$(TOOLS)"
	"$(TOOLS)/bin/python" -m pip install -q --disable-pip-version-check cmake ninja
	@mkdir -p $(@D) "$(RESULTS)" && touch $@

$(call needs,%): pyproject.toml
	@test -x "$(VENV)/bin/pip" || $(PYTHON) -m venv "$(VENV)"
	@mkdir -p $(@D) && $(call requirements,$*) > $@.txt
	"$(VENV)/bin/python" -m pip install -q --disable-pip-version-check -r $@.txt $(if $(JAX),jax==$(JAX))
	@touch $@

include $(wildcard mk/*.mk)
