# The CUDA checks. docs/gpu.md says what each stage shows.
.PHONY: cuda-check gpu-check gpu-build gpu-test gpu-sanitize gpu-bench

# With no GPU.
CUDNN = build/cudnn/nvidia/cudnn

$(CUDNN): | $(VENV)/tools
	$(VENV)/bin/pip install --quiet --no-deps --target build/cudnn 'nvidia-cudnn-cu13>=9,<10'

cuda-check: $(VENV)/installed-test $(CUDNN)
	$(PYTHON) -m pytest -m cuda
	PATH="$(abspath $(VENV))/bin:$$PATH" $(MAKE) -C tests/native cuda CUDNN_DIR=$(abspath $(CUDNN))

# On an offline GPU machine, with the packages that its Python already has.
GPU_PYTHON ?= python3
GPU_OUT ?= build/gpu
GPU_STAGES = build test sanitize bench
ON_GPU = XLA_PYTHON_CLIENT_PREALLOCATE=false JAXPOOL_TEST_BACKENDS=native JAXPOOL_TEST_NO_SKIPS=1
GPU_PYTEST = $(GPU_PYTHON) -m pytest -q -m 'not cpu and not torch'
GPU_TESTS = $(patsubst %,tests/%.py,backends/test_kernels api/test_cases api/test_dtypes api/test_family \
	core/test_transformations backends/test_handlers backends/test_faults gpu/test_on_gpu)
GPU_WORKERS = $(shell $(GPU_PYTHON) -c 'import xdist' 2>/dev/null && echo -n 6)

gpu-build:
	JAXPOOL_CUDA=ON $(GPU_PYTHON) -m pip install --no-build-isolation --no-deps --no-index \
		--config-settings build-dir=build/gpu-build --editable .
	$(GPU_PYTHON) -m jaxpool

gpu-test:
	$(ON_GPU) $(GPU_PYTEST) $(GPU_WORKERS) $(GPU_TESTS) $(ARGS)

gpu-sanitize:
	$(ON_GPU) XLA_PYTHON_CLIENT_ALLOCATOR=platform compute-sanitizer --error-exitcode 1 \
		--report-api-errors no --kernel-name kns=jaxpool $(GPU_PYTEST) tests/backends/test_kernels.py \
		-k '(extrema or averages) and bfloat16'

gpu-bench:
	$(GPU_PYTHON) -m benchmarks --out $(GPU_OUT) $(or $(ARGS),'^(?!pspnet|adaptive|global|segnet|scaling|tiny)')

gpu-check:
	@mkdir -p $(GPU_OUT); table=; failed=0; \
	for stage in $(GPU_STAGES); do \
		began=$$(date +%s); \
		$(MAKE) gpu-$$stage && result=passed || { result=FAILED; failed=1; }; \
		table="$$table$$stage\t$$result\t$$(($$(date +%s) - began)) s\n"; \
		[ $$stage$$result = buildFAILED ] && break; \
	done; printf "\n$$table" | tee $(GPU_OUT)/stages.txt; exit $$failed
