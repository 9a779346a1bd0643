# Each target sets up all that it needs. docs/building.md says what goes where.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: demo test site lint format wheel check-install install clean

export PATH := $(CURDIR)/.venv/bin:$(PATH)

BUILD := build/release
JOBS ?= $(shell nproc)
PIP := .venv/bin/python -m pip --disable-pip-version-check
WHEEL := build/wheel/warpwright-*.whl
PYTHONS ?= python3.10 python3.11 python3.12 python3.13 python3.14

# Folders are listed too, so that deleting a file counts as a change.
PACKAGED := $(shell find CMakeLists.txt cmake compiler runtime python kernels \
                         -name __pycache__ -prune -o -not -type l -print)
CXX_FILES = $(shell find compiler runtime python tests -name '*.cpp' -o -name '*.h')
EXAMPLES = $(wildcard examples/cpp/*/*.cpp)

demo: install
	.venv/bin/warpwright demo

# Some tests compile C++ themselves, with the build's compiler.
test: install .venv/test.group
	source .toolchain/build.env; .venv/bin/cmake --build $(BUILD) --parallel $(JOBS)
	.venv/bin/ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	source .toolchain/build.env; OMP_NUM_THREADS=1 \
	.venv/bin/pytest --numprocesses $(JOBS) --maxprocesses 8 --dist worksteal $(PYTEST)

# Runs each chapter as a notebook, to show its output.
site: install .venv/site.group
	@rm -rf build/site
	.venv/bin/sphinx-build --fail-on-warning --quiet --conf-dir docs/site . build/site
	@echo Open build/site/index.html

# clang-tidy reads the build's compile commands, and cuda.h and dlpack.h from the test packages.
# Those commands leave out conda-forge's headers, which its own compiler finds unasked.
lint: .toolchain/lint.env .venv/lint.group .venv/test.group install
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	@echo clang-format; source $<; "$$CLANG_FORMAT" --dry-run --Werror $(CXX_FILES) $(EXAMPLES)
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	@echo clang-tidy; source $<; packages=$$(echo .venv/lib/python*/site-packages); \
	printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -n 1 -P $(JOBS) "$$CLANG_TIDY" --quiet \
	  -p $(BUILD) --extra-arg=-idirafter"$$PWD"/{.toolchain/build,$$packages/{torch,nvidia/cu13}}/include

format: .toolchain/lint.env .venv/lint.group
	.venv/bin/ruff check --fix-only
	.venv/bin/ruff format
	@source $<; "$$CLANG_FORMAT" -i $(CXX_FILES) $(EXAMPLES)

# auditwheel copies in the libraries that a manylinux system may lack.
wheel:
	@rm -f dist/warpwright-*.whl
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) tools/build_wheels.sh $(PYTHONS:python%=%)

check-install: .toolchain/build.env
	source $<; tools/check_install.sh $(PYTHONS)

install: .venv/.installed

clean:
	rm -rf build dist .venv .toolchain

.toolchain/%.env: tools/toolchain.sh
	@mkdir -p $(@D)
	tools/toolchain.sh $* >$@

.venv/pyvenv.cfg: | .toolchain/build.env
	source .toolchain/build.env; "$$PYTHON" -m venv .venv
	$(PIP) install --quiet 'pip>=25.1'

# One of pyproject.toml's dependency groups.
.venv/%.group: pyproject.toml | .venv/pyvenv.cfg
	$(PIP) install --quiet --group $*
	@touch $@

# The C++ tests are configured in the wheel's own build folder, so nothing is compiled twice.
build/wheel/.built: $(PACKAGED) .toolchain/build.env .venv/build.group
	@rm -f $(WHEEL)
	source .toolchain/build.env; CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	$(PIP) wheel . --verbose --no-deps --no-build-isolation --wheel-dir $(@D) \
	  -C build-dir=$(BUILD) -C cmake.define.WARPWRIGHT_TESTS=ON
	@touch $@

# pip keeps an installed package of the same version, so the old one goes first.
.venv/.installed: build/wheel/.built
	@$(PIP) uninstall --quiet --quiet --yes warpwright
	$(PIP) install --quiet $(WHEEL)
	@touch $@
