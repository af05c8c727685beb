# Every target sets up what it needs in $(VENV), so it works in a fresh clone.
VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
PYTEST = $(PYTHON) -m pytest -n auto --maxprocesses 4 --dist worksteal

NATIVE_SOURCES := pyproject.toml CMakeLists.txt $(shell find ffi -type f)
CXX_FILES = $(filter %.h %.cc %.cu %.cuh,$(shell git ls-files --cached --others --exclude-standard))

# CUDA code takes minutes to compile, so it is left out unless there is a card, or you ask for it.
ifeq ($(JAXPOOL_CUDA),)
  HAS_CARD := $(shell nvidia-smi -L 2>/dev/null | grep -m1 ^GPU)
  WITH_CUDA := $(if $(HAS_CARD),AUTO,OFF)
  CUDA_REASON := $(if $(HAS_CARD),nvidia-smi lists a card,no NVIDIA card was found)
else
  WITH_CUDA := $(JAXPOOL_CUDA)
  CUDA_REASON := JAXPOOL_CUDA=$(JAXPOOL_CUDA)
endif

.PHONY: build demo test test-quick test-contexts lint docs bench traffic

build: $(VENV)/installed

demo: $(VENV)/installed-examples
	$(PYTHON) examples/train_cnn.py $(ARGS)

test: $(VENV)/installed-test
	$(PYTEST) $(ARGS)

# For the inner loop, in under a minute. XLA's optimiser would take a third of that.
QUICK_TESTS = api/test_arguments api/test_cases api/test_dtypes api/test_onnx backends/test_cpu_plans \
	backends/test_handlers core/test_transformations gpu/test_plans project/test_stored
test-quick: $(VENV)/installed-test
	JAXPOOL_TEST_BACKENDS=native XLA_FLAGS=--xla_backend_optimization_level=0 \
		$(PYTEST) $(QUICK_TESTS:%=tests/%.py) $(ARGS)

# Every cell of what `test` samples: each function, backend and variant in each context.
test-contexts: $(VENV)/installed-test
	JAXPOOL_TEST_EVERY_CELL=1 $(PYTEST) tests/contexts $(ARGS)

# With no native build. mypy needs JAX's types, which the build tools bring.
lint: $(VENV)/linters
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)

docs: $(VENV)/installed-docs
	$(PYTHON) -m sphinx --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site
	cp build/site/README.html build/site/index.html
	@echo "Open build/site/index.html"

bench: $(VENV)/installed-bench
	$(PYTHON) -m benchmarks $(ARGS)

traffic: $(VENV)/installed build/xla-cuda
	PYTHONPATH=build/xla-cuda $(PYTHON) -m benchmarks.traffic $(ARGS)

# XLA's GPU compiler, kept out of $(VENV), where JAX would look for a GPU at every start.
build/xla-cuda: | $(VENV)/tools
	version=$$($(PYTHON) -c 'import jaxlib; print(jaxlib.__version__)'); \
	$(VENV)/bin/pip install --quiet --no-deps --target $@ \
		jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version

$(VENV)/linters: pyproject.toml | $(VENV)/tools
	$(VENV)/bin/pip install --quiet $$($(PYTHON) -c 'import tomllib; \
		print(*tomllib.load(open("$<", "rb"))["project"]["optional-dependencies"]["lint"])')
	touch $@

# The build tools live here rather than in pip's throwaway environment, so rebuilds are incremental.
# JAX is bounded as in the extras, or one of them would install a jaxlib older than the build's.
$(VENV)/tools:
	@echo "== Making $(VENV), with JAX and the build tools"
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --no-compile scikit-build-core nanobind cmake ninja 'jax<0.12'
	touch $@

# Most of what is installed is never imported, so bytecode is left to the first import.
INSTALL = PATH="$(abspath $(VENV))/bin:$$PATH" JAXPOOL_CUDA=$(WITH_CUDA) pip install --no-compile \
	--no-build-isolation --config-settings build-dir=build/$(notdir $(abspath $(VENV))) --editable

# A change of the setting makes the build out of date.
$(VENV)/cuda-%: | $(VENV)/tools
	@rm -f $(VENV)/cuda-* && touch $@

$(VENV)/installed: $(NATIVE_SOURCES) $(VENV)/cuda-$(WITH_CUDA)
	@echo "== Compiling the CPU kernels. The first time takes about five minutes of one core, most of"
	@echo "   it in simd/kernels.cc, which is compiled once for each instruction set."
ifeq ($(WITH_CUDA),OFF)
	@echo "== Leaving out the CUDA kernels ($(CUDA_REASON)). JAXPOOL_CUDA=ON builds them."
else
	@echo "== Compiling the CUDA kernels too ($(CUDA_REASON)). That needs nvcc, and about three minutes"
	@echo "   of one core for each GPU generation. JAXPOOL_CUDA=OFF leaves them out."
endif
	$(INSTALL) . --no-deps --verbose
	touch $@

$(VENV)/installed-%: pyproject.toml | $(VENV)/installed
	@echo "== Installing the packages of the extra '$*'"
	$(INSTALL) '.[$*]' --quiet
	touch $@

include tests/gpu.mk
