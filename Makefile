# Each target does its own set-up. CONTRIBUTING.md says what they check.

DATA ?=
WERROR ?= OFF
FUZZ_RUNS ?= 3000
FUZZ_SECONDS ?= 8
FUZZ_LEVEL ?= 1
ARM_LEVEL ?= 3
ARM_LEFT_OUT ?=
SLIM_CURL ?= ON
SLIM_FFMPEG ?= ON
KIT_PYTHON ?= 3.12
CCACHE_DIR ?= $(CURDIR)/build/ccache
JOBS ?= $(shell nproc)

VENV := $(CURDIR)/.venv
PYTHON := "$(VENV)/bin/python"
export PATH := $(VENV)/bin:$(PATH)
export PIP_DISABLE_PIP_VERSION_CHECK := 1
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export JOBS
# pip's builds would call the compiler by another name, and ccache would then share nothing.
export CC
# Tests start hundreds of interpreters, and each would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

# scripts/ci.sh says which of these lists run side by side.
C_STAGES := lint-format lint-layers test-asan test-tsan test-arm build-fuzz lint-c
PACKAGE_STAGES := minio package-test test package-all demo test-all
VERSION_STAGES := test-oldest test-newest test-locks
INSTALL_STAGES := lint-python docs check-wheel check-install
CI_STAGES := $(C_STAGES) $(PACKAGE_STAGES) $(VERSION_STAGES) $(INSTALL_STAGES) fuzz

.DEFAULT_GOAL := package
.PHONY: help package $(CI_STAGES) ci lint format build-c test-c test-python wheel record-api clean \
        gpu-kit tools-build tools-test tools-wheel tools-ci
.NOTPARALLEL:

help:
	@echo "make                     build the package and the media plug-in, into .venv"
	@echo "make demo [DATA=folder]  build, and time the training recipe on sample images or yours"
	@echo "make test                build, and run the C tests and the Python tests that need no PyTorch"
	@echo "make test-all            also install MinIO, PyTorch and the other frameworks, and run all tests"
	@echo "make minio               install MinIO, without which the S3 tests skip"
	@echo "make wheel               build an sdist and two wheels that carry their libraries, in dist/"
	@echo "make gpu-kit             gather the checks and benchmarks for a machine with a GPU, in dist/"
	@echo "make docs                build the manual as a searchable site, in build/site"
	@echo "make record-api          record additions to the public C and Python API"
	@echo "make format              format the C and Python code"
	@echo "make ci                  run every check: $(CI_STAGES)"
	@echo "make clean               delete build/, dist/ and .venv/"

# The package, the wheels and the trial installs compile the same objects, and so for the most part
# do the two debug builds. They share them where there is a ccache, as each is built two folders below
# its sources, and ccache makes paths relative.
CACHED = $(if $(shell command -v ccache),CMAKE_C_COMPILER_LAUNCHER=ccache \
	CCACHE_DIR="$(CCACHE_DIR)" CCACHE_BASEDIR="$(CURDIR)" CCACHE_NOHASHDIR=1)

# Configures build/$(1) with the options $(2).
configure = cmake -S . -B build/$(1) -G Ninja --log-level=WARNING -DFEEDLINE_WERROR=$(WERROR) $(2)

# Runs the C tests of build/$(1), under the command $(2) and with the flags $(3).
ctest = $(2) ctest --test-dir build/$(1) --parallel $(JOBS) --output-on-failure --no-tests=error $(3)

# Configures build/$(1) with the options $(2), builds it, and runs ctest with $(3) and $(4).
define run_c_tests
	$(call configure,$(1),-DFEEDLINE_TESTS=ON $(2))
	cmake --build build/$(1)
	$(call ctest,$(1),$(3),$(4))
endef

# One build of the library serves the package, the C tests and the C benchmarks.
build_c = $(CACHED) $(call configure,test,-DFEEDLINE_TESTS=ON -DFEEDLINE_BENCHMARKS=ON \
	-DFEEDLINE_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON)) && $(CACHED) cmake --build build/test

# Python edits take effect at once; C edits are compiled by the next call.
install_package = $(CACHED) $(PYTHON) -m pip install --quiet --no-build-isolation --no-deps \
	--editable . --config-settings=build-dir=build/test \
	--config-settings=cmake.define.FEEDLINE_WERROR=$(WERROR) && $(install_media)

# The plug-in goes beside its Python package, which .venv imports from there if it was built.
MEDIA_PACKAGE := $(CURDIR)/plugins/media/python
install_media = $(CACHED) cmake --build build/test --target feedline_media \
	&& cmake --install build/test --component media --prefix "$(MEDIA_PACKAGE)" >/dev/null \
	&& find "$(MEDIA_PACKAGE)" -name libfeedline_media.so -printf '%H\n' -quit \
		>"$$($(PYTHON) -c 'import site; print(site.getsitepackages()[0])')/feedline_media.pth"

# Runs the tier $(1) in $(2) processes.
pytest = $(PYTHON) -m pytest --tier=$(1) --numprocesses=$(2) --maxprocesses=6 --dist=loadfile

# Older sanitizer runtimes crash at random in the wider address spaces of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

comma := ,
C_FILES = $(shell find include src plugins bindings tests benchmarks examples -name '*.[ch]')

tools-build tools-test tools-wheel tools-ci: tools-%:
	@scripts/setup.sh $*

minio:
	@scripts/setup.sh minio

build-c: tools-test
	@$(build_c)

# pip downloads while the library compiles.
package-test: tools-test
	@scripts/setup.sh extras test & pip=$$!; $(build_c); built=$$?; wait $$pip && exit $$built
	@$(install_package)

package-all: package-test
	@echo "The first run installs PyTorch and the other frameworks, which takes a few minutes."
	@scripts/setup.sh extras test-all

package: tools-build
	@echo "Building the package. \`make help\` lists the other targets."
	@scripts/setup.sh extras pillow
	@$(install_package)

demo: package
	$(PYTHON) -m feedline bench $(if $(DATA),"$(patsubst ~/%,$(HOME)/%,$(DATA))") --picture build/batch.png

test: package-test test-c test-python

test-c: build-c
	$(call ctest,test)

# One more process than cores, as many of these tests wait for a server or a child.
test-python: package-test
	$(call pytest,quick,$$(($(JOBS) + 1))) $(REQUIRE_TOOLS)

# These tests fork the most. A fork takes twice as long once every framework has been imported.
FORKING := tests/python/dropin tests/python/workers

test-all: REQUIRE_TOOLS = --require-tools
test-all: minio test package-all
	$(call pytest,frameworks,$(JOBS)) $(REQUIRE_TOOLS) $(FORKING); first=$$?; \
		$(call pytest,frameworks,$(JOBS)) $(REQUIRE_TOOLS) $(FORKING:%=--ignore=%) && exit $$first

test-oldest test-newest: test-%: package-test
	scripts/test-versions.sh $* build/test/_core.abi3.so

# .venv always imports its own extension, so this one runs in the environment of test-newest.
test-locks: minio tools-test
	$(CACHED) $(call configure,locks,-DCMAKE_BUILD_TYPE=Debug -DFEEDLINE_PYTHON=ON \
		-DPython_EXECUTABLE=$(PYTHON))
	$(CACHED) cmake --build build/locks --target _core
	scripts/test-versions.sh newest build/locks/_core.abi3.so $(addprefix tests/python/, \
		loading/test_resume.py loading/test_errors.py pipeline/test_step_cache.py \
		pipeline/test_streams.py remote/test_remote_sources.py remote/test_tiers.py)

test-asan: tools-test
	$(call run_c_tests,asan,-DFEEDLINE_SANITIZE=address$(comma)undefined,$(FIXED_ADDRESSES))

# The tests of pixels and those on real data use one thread, and would take minutes here.
PIXEL_TESTS := kernels|jpeg_(decoder|lanes|progressive)|test_image|verdicts|unfilter|augment
PIXEL_TESTS := $(PIXEL_TESTS)|detection|media_(color|features)
test-tsan: tools-test
	$(call run_c_tests,tsan,-DFEEDLINE_SANITIZE=thread -DFEEDLINE_SANITIZE_LEVEL=g,\
		env -u FEEDLINE_TEST_DATA $(FIXED_ADDRESSES),--exclude-regex "$(PIXEL_TESTS)")

ifeq ($(shell uname -m),aarch64)
test-arm: test-c
else
# Real data would take too long under emulation.
test-arm: tools-ci
	scripts/fetch-arm-libraries.sh build/arm-libraries
	$(call run_c_tests,arm,--toolchain cmake/aarch64.cmake \
		-DCMAKE_C_FLAGS_RELEASE="-O$(ARM_LEVEL) -DNDEBUG",env -u FEEDLINE_TEST_DATA,\
		$(if $(ARM_LEFT_OUT),--exclude-regex '$(ARM_LEFT_OUT)'))
endif

# CI may ask for this from two lanes at once.
build-fuzz: tools-ci
	@mkdir -p build
	flock build/fuzz.lock sh -c '$(call configure,fuzz,-DCMAKE_C_COMPILER=clang -DFEEDLINE_FUZZ=ON \
		-DFEEDLINE_SANITIZE_LEVEL=$(FUZZ_LEVEL)) && cmake --build build/fuzz'

fuzz: build-fuzz package-test
	$(FIXED_ADDRESSES) scripts/fuzz.sh build/fuzz -seed=1 -runs=$(FUZZ_RUNS) -max_total_time=$(FUZZ_SECONDS)

check-install: tools-build package-test
	$(CACHED) $(call configure,install,-DFEEDLINE_OPTIONAL=OFF -DCMAKE_BUILD_TYPE=Debug)
	$(CACHED) cmake --build build/install
	scripts/check-install.sh build/install

wheel: tools-wheel
	@[ $(SLIM_FFMPEG) = OFF ] || scripts/setup.sh media-sources
	@$(CACHED) CMAKE_ARGS=-DFEEDLINE_WERROR=$(WERROR) scripts/build-wheel.sh build/wheel dist \
		$(SLIM_CURL) $(SLIM_FFMPEG)

# The kit has no media wheel, so FFmpeg need not be built for it.
gpu-kit: SLIM_FFMPEG = OFF
gpu-kit: wheel
	@scripts/build-gpu-kit.sh dist/feedline-*.whl dist/gpu-kit $(KIT_PYTHON)

check-wheel: wheel package-all
	@$(CACHED) CMAKE_ARGS=-DFEEDLINE_WERROR=$(WERROR) scripts/check-wheel.sh dist

docs: tools-build
	@scripts/setup.sh extras docs
	$(PYTHON) scripts/site/build.py

record-api: package-all
	$(PYTHON) tests/python/support/api_record.py

lint: lint-format lint-layers lint-python lint-c

lint-format: tools-ci
	@clang-format --dry-run --Werror $(C_FILES)

lint-layers: tools-build
	$(PYTHON) scripts/check_layers.py

lint-python: package-all
	@scripts/setup.sh extras lint
	ruff format --check .
	ruff check .
	mypy

lint-c: tools-ci
	$(call configure,lint,-DCMAKE_C_COMPILER=clang -DFEEDLINE_TESTS=ON -DFEEDLINE_FUZZ=ON \
		-DFEEDLINE_BENCHMARKS=ON -DFEEDLINE_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON))
	@scripts/tidy.sh build/lint $(filter %.c,$(C_FILES))

format: tools-ci
	@scripts/setup.sh extras lint
	@clang-format -i $(C_FILES)
	ruff check --select I --fix .
	ruff format .

ci:
	@scripts/ci.sh "$(C_STAGES)" "$(PACKAGE_STAGES)" "$(VERSION_STAGES)" "$(INSTALL_STAGES)" fuzz

clean:
	rm -rf build dist .venv
