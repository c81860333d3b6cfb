# Each target does its own set-up. CONTRIBUTING.md says what they check.

DATA ?=
WERROR ?= OFF
FUZZ_RUNS ?= 3000
SLIM_CURL ?= ON
CCACHE_DIR ?= $(CURDIR)/build/ccache
JOBS ?= $(shell nproc)

VENV := $(CURDIR)/.venv
PYTHON := "$(VENV)/bin/python"
export PATH := $(VENV)/bin:$(PATH)
export PIP_DISABLE_PIP_VERSION_CHECK := 1
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export JOBS

C_STAGES := lint-format lint-layers test-asan test-tsan test-arm lint-c build-fuzz
PACKAGE_STAGES := lint-python test demo check-install check-wheel fuzz
CI_STAGES := $(C_STAGES) $(PACKAGE_STAGES)

.PHONY: help $(CI_STAGES) ci lint format test-c test-python wheel record-api clean \
        tools-build tools-test tools-wheel tools-ci package-test package-lint
.NOTPARALLEL:

help:
	@echo "make demo [DATA=folder]  build, and time the training recipe on sample images or yours"
	@echo "make test                build, and run the C and Python tests"
	@echo "make wheel               build an sdist and a wheel that carries its libraries, in dist/"
	@echo "make record-api          record additions to the public C and Python API"
	@echo "make format              format the C and Python code"
	@echo "make ci                  run every check: $(CI_STAGES)"
	@echo "make clean               delete build/, dist/ and .venv/"

# The package, the C tests, the wheel and the trial installs compile the same objects. They share
# them, as each is built two folders below its sources, and ccache makes the paths relative.
CACHED = $(if $(shell command -v ccache),CMAKE_C_COMPILER_LAUNCHER=ccache \
	CCACHE_DIR="$(CCACHE_DIR)" CCACHE_BASEDIR="$(CURDIR)")

# Installs the package with the extras $(1). Python edits take effect at once; C edits are compiled
# by the next call.
install_package = $(CACHED) $(PYTHON) -m pip install --quiet --no-build-isolation \
	--editable ".[$(1)]" --config-settings=build-dir=build/python \
	--config-settings=cmake.define.FEEDLINE_WERROR=$(WERROR)

# Configures build/$(1) with the options $(2).
configure = cmake -S . -B build/$(1) -G Ninja --log-level=WARNING -DFEEDLINE_WERROR=$(WERROR) $(2)

# The same, and then builds and runs the C tests, under the command $(3) and with the flags $(4).
# $(5) sets variables for the build.
define run_c_tests
	$(5) $(call configure,$(1),-DFEEDLINE_TESTS=ON $(2))
	$(5) cmake --build build/$(1)
	$(3) ctest --test-dir build/$(1) --parallel $(JOBS) --output-on-failure --no-tests=error $(4)
endef

# Older sanitizer runtimes crash at random in the wider address spaces of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

C_FILES = $(shell find include src bindings tests benchmarks examples -name '*.[ch]')

tools-build tools-test tools-wheel tools-ci: tools-%:
	@scripts/setup.sh $*

package-test: tools-test
	@echo "Building the package. The first run also installs PyTorch, which takes a few minutes."
	@$(call install_package,test)

package-lint: tools-test
	@$(call install_package,test$(comma)lint)
comma := ,

demo: tools-build
	@echo "Building the package"
	@$(call install_package,pillow)
	$(PYTHON) -m feedline bench $(if $(DATA),"$(patsubst ~/%,$(HOME)/%,$(DATA))") --picture build/batch.png

test: test-c test-python

test-c: tools-test
	$(call run_c_tests,test,-DFEEDLINE_BENCHMARKS=ON,,,$(CACHED))

test-python: package-test
	FEEDLINE_CACHE_DIR="$(CURDIR)/build/python/cache" $(PYTHON) -m pytest \
		--numprocesses=$(JOBS) --maxprocesses=4 --dist=loadfile
	$(PYTHON) -m pip install --quiet --upgrade --no-deps --target build/oldest-pillow \
		--requirement tests/python/oldest-pillow.txt
	PYTHONPATH="$(CURDIR)/build/oldest-pillow" $(PYTHON) -m pytest --numprocesses=$(JOBS) \
		--maxprocesses=4 tests/python/workers/test_deferred_pillow.py

test-asan: tools-test
	$(call run_c_tests,asan,-DFEEDLINE_SANITIZE=address$(comma)undefined,$(FIXED_ADDRESSES))

# The tests of pixels and those on real data use one thread, and would take minutes here.
test-tsan: tools-test
	$(call run_c_tests,tsan,-DFEEDLINE_SANITIZE=thread,env -u FEEDLINE_TEST_DATA $(FIXED_ADDRESSES),\
		--exclude-regex "kernels|jpeg_decoder")

ifeq ($(shell uname -m),aarch64)
test-arm: test-c
else
# Real data would take too long under emulation.
test-arm: tools-ci
	scripts/fetch-arm-libraries.sh build/arm-libraries
	$(call run_c_tests,arm,--toolchain cmake/aarch64.cmake,env -u FEEDLINE_TEST_DATA)
endif

# CI may ask for this from both of its lanes.
build-fuzz: tools-ci
	@mkdir -p build
	flock build/fuzz.lock sh -c '$(call configure,fuzz,-DCMAKE_C_COMPILER=clang -DFEEDLINE_FUZZ=ON) \
		&& cmake --build build/fuzz'

fuzz: build-fuzz package-test
	$(FIXED_ADDRESSES) scripts/fuzz.sh build/fuzz -seed=1 -runs=$(FUZZ_RUNS) -max_total_time=8

check-install: tools-build package-test
	$(call configure,install,-DFEEDLINE_OPTIONAL=OFF -DCMAKE_BUILD_TYPE=Debug)
	cmake --build build/install
	scripts/check-install.sh build/install

wheel: tools-wheel
	@$(CACHED) CMAKE_ARGS=-DFEEDLINE_WERROR=$(WERROR) scripts/build-wheel.sh build/wheel dist \
		$(SLIM_CURL)

check-wheel: wheel package-test
	@$(CACHED) CMAKE_ARGS=-DFEEDLINE_WERROR=$(WERROR) scripts/check-wheel.sh dist

record-api: package-test
	$(PYTHON) tests/python/support/api_record.py

lint: lint-format lint-layers lint-python lint-c

lint-format: tools-ci
	@clang-format --dry-run --Werror $(C_FILES)

lint-layers: tools-build
	$(PYTHON) scripts/check_layers.py

lint-python: package-lint
	ruff format --check .
	ruff check .
	mypy

lint-c: tools-ci
	$(call configure,lint,-DCMAKE_C_COMPILER=clang -DFEEDLINE_TESTS=ON -DFEEDLINE_FUZZ=ON \
		-DFEEDLINE_BENCHMARKS=ON -DFEEDLINE_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON))
	@scripts/tidy.sh build/lint $(filter %.c,$(C_FILES))

format: tools-ci package-lint
	@clang-format -i $(C_FILES)
	ruff check --select I --fix .
	ruff format .

ci:
	@scripts/ci.sh "$(C_STAGES)" "$(PACKAGE_STAGES)"

clean:
	rm -rf build dist .venv
