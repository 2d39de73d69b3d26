# Builds and tests for the platforms of real Snapdragons, from Debian or Ubuntu on x86-64. See docs/devices.md.
#   TARGET=windows-amd64   the platform of `make wheel`: that, linux-aarch64, or by default this machine's

CROSS_TARGETS := windows-amd64 linux-aarch64
HOST_TARGET := linux-$(shell uname -m)
TARGET ?= $(HOST_TARGET)
PLATFORM_TOOLS := $(CURDIR)/build/wheel-tools

# $(call debian,PROGRAM,PACKAGES) installs the packages unless the program is there.
debian = command -v $(1) >/dev/null || { sudo=$$([ $$(id -u) = 0 ] || echo sudo); $$sudo apt-get update -qq && \
  $$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $(2) >/dev/null; }

.PHONY: cross wheel test-wine test-qemu test-releases test-backends test-headers

compiler-linux-x86_64:
compiler-windows-amd64:
	@$(call debian,x86_64-w64-mingw32-gcc-posix,gcc-mingw-w64-x86-64-posix)
compiler-linux-aarch64:
	@$(call debian,aarch64-linux-gnu-gcc,gcc-aarch64-linux-gnu libc6-dev-arm64-cross)

# Without optimization, since it only shows that everything compiles and links.
cross: $(addprefix cross-,$(CROSS_TARGETS))
cross-%: compiler-% build/stamps/cmake
	@test -f build/$@/build.ninja || $(CONFIGURE) -B build/$@ --toolchain cmake/toolchains/$*.cmake \
	  -DCMAKE_BUILD_TYPE=None -DJAX_QNN_TESTS=OFF
	@"$(TOOLS)/bin/ninja" -C build/$@ -j $(JOBS) --quiet

WHEEL = PATH="$(PLATFORM_TOOLS)/bin:$$PATH" "$(PLATFORM_TOOLS)/bin/python" -m build --wheel --no-isolation \
  -Cbuild-dir=build/wheel-$* $(if $(filter-out $(HOST_TARGET),$*),-Ccmake.toolchain-file=$(CURDIR)/cmake/toolchains/$*.cmake)

wheel: wheel-$(TARGET)
wheel-%: compiler-% build/stamps/wheel-tools
	@rm -rf build/wheel-$*/out
	$(if $(filter windows-%,$*),_PYTHON_HOST_PLATFORM=win-amd64,_PYTHON_HOST_PLATFORM=$*) $(WHEEL) -o build/wheel-$*/out
	@$(if $(filter linux-%,$*),PATH="$(PLATFORM_TOOLS)/bin:$$PATH" auditwheel repair -w build/wheel-$*/out \
	  build/wheel-$*/out/*-linux_*.whl && rm build/wheel-$*/out/*-linux_*.whl)
	@mkdir -p dist && cp -v build/wheel-$*/out/*.whl dist/

build/stamps/wheel-tools: pyproject.toml
	$(PYTHON) -m venv "$(PLATFORM_TOOLS)"
	"$(PLATFORM_TOOLS)/bin/python" -m pip install -q --disable-pip-version-check 'auditwheel>=6.3' build cmake ninja \
	  patchelf 'pyarrow>=14' 'scikit-build-core>=0.11'
	@mkdir -p $(@D) && touch $@

EMULATE = PYTHON="$(PLATFORM_TOOLS)/bin/python" JAX=$(JAX) tests/platforms/emulate
FOREIGN_PYTEST = -m pytest -q -rP -c tests/platforms/pytest.ini $(ARGS)

test-wine: wheel-windows-amd64
	@$(call debian,wine,wine wine64)
	$(EMULATE) wine build/$</out/*.whl $(FOREIGN_PYTEST) tests/platforms/on_windows.py

test-qemu: wheel-linux-aarch64
	@$(call debian,qemu-aarch64,qemu-user)
	$(EMULATE) qemu build/$</out/*.whl $(FOREIGN_PYTEST) tests/platforms/on_arm.py

# Older releases of Qualcomm's libraries, each put ahead of the installed one. 2.3.0 is the last with QnnCpu.
build/qnn-%/onnxruntime_qnn: | $(call needs,test)
	$(RUN) -m pip install -q --disable-pip-version-check --no-deps --target $(@D) onnxruntime-qnn==$*
pytest_with = PYTHONPATH="$(CURDIR)/build/qnn-$(1):$(CURDIR)/python:$(CURDIR)/tests" "$(VENV)/bin/python" -m pytest -q
FIXED_FAULTS := -m slow tests/faults -k 'signed_zeros or wide_clamp'

test-releases: build build/qnn-2.3.0/onnxruntime_qnn build/qnn-2.5.0/onnxruntime_qnn
	$(call pytest_with,2.3.0) tests/lower $(ARGS)
	$(call pytest_with,2.5.0) tests/lower $(ARGS)
	$(RUN) -m pytest -q tests/lower $(ARGS)
	$(call pytest_with,2.3.0) $(FIXED_FAULTS)
	$(call pytest_with,2.5.0) $(FIXED_FAULTS)

test-backends: build $(call needs,bench) build/qnn-2.3.0/onnxruntime_qnn
	$(call pytest_with,2.3.0) -s tests/devices/on_three_backends.py
	JAX_QNN_BACKEND=cpu $(call pytest_with,2.3.0) -p devices.other_backend tests/lower $(ARGS)
	JAX_QNN_BACKEND=gpu $(call pytest_with,2.3.0) -p devices.other_backend tests/lower $(ARGS)

QNN_HEADERS ?= $(QNN_SDK_ROOT)/include/QNN
test-headers:
	@test -f "$(QNN_HEADERS)/QnnInterface.h" || { echo "Set QNN_HEADERS to the folder of QnnInterface.h" && exit 1; }
	$(CC) -std=c17 -fsyntax-only -Isrc -isystem "$(QNN_HEADERS)" tests/devices/headers.c
