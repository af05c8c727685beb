# The CUDA checks. docs/gpu-checks.md says what each stage shows.
.PHONY: cuda-check cuda-module cuda-kernels cuda-test cuda-oldest cuda-ceilings
.PHONY: gpu-check gpu-install gpu-verify gpu-train gpu-bench gpu-test gpu-sanitize

# What runs on a card, and on its stand-in.
GPU_TESTS = $(patsubst %,tests/%.py,gpu/test_every_kernel gpu/test_on_gpu gpu/test_training backends/test_kernels \
	api/test_cases api/test_dtypes api/test_family api/test_regions api/test_masks_and_modes \
	core/test_transformations backends/test_handlers backends/test_faults)
ON_KERNELS = JAXPOOL_TEST_BACKENDS=native JAXPOOL_TEST_NO_SKIPS=1

# With no GPU.
NVIDIA = build/cuda-tools/nvidia
CUDA_MODULE = build/cuda-module/jaxpool/_cuda*.so
NVCC ?= nvcc
BF16_KERNELS = -std=c++20 --expt-relaxed-constexpr -Iffi -DJAXPOOL_FORMAT=BF16 ffi/cuda/launch.cu

$(NVIDIA): | $(VENV)/tools
	$(VENV)/bin/pip install --quiet --no-deps --target $(@D) 'nvidia-cudnn-cu13>=9,<10' \
		nvidia-{cuda-{nvcc,runtime,crt,cccl},nvvm}==13.0.\* nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
$(NVIDIA): SHELL = bash

# As a user's pip does it, in isolation and fetching nvcc if there is none, but for this module only.
build/cuda-module/built: $(NATIVE_SOURCES) | $(VENV)/tools
	rm -rf $(@D)
	JAXPOOL_CUDA=ON CUDAARCHS=90 $(VENV)/bin/pip install --quiet --no-deps --target $(@D) \
		--config-settings build.targets=_cuda --config-settings install.components=_cuda \
		--config-settings build-dir=$(@D)/cmake .
	touch $@

cuda-module: build/cuda-module/built
	cp $(CUDA_MODULE) jaxpool/

build/cuda-ptx: build/cuda-module/built | $(NVIDIA)
	rm -rf $@ && mkdir $@
	cd $@ && $(abspath $(NVIDIA))/cu13/bin/cuobjdump --extract-ptx all $(CURDIR)/$(CUDA_MODULE) >/dev/null

# sm_80 to sm_89 compare bfloat16 in a way of their own.
build/cuda-ptx-sm80/BF16.ptx: $(NATIVE_SOURCES) | $(NVIDIA)
	@mkdir -p $(@D)
	$(NVIDIA)/cu13/bin/nvcc $(BF16_KERNELS) -arch=compute_80 -ptx -o $@

# $(call build_for_host, targets)
build_for_host = export PATH="$(abspath $(VENV))/bin:$$PATH" \
	&& cmake -S tests/native/cuda -B build/cuda-host -G Ninja -DNVIDIA_DIR=$(abspath $(NVIDIA)) \
		-DMODULE_BUILD=$(abspath build/cuda-module/cmake) -DPython_EXECUTABLE=$(abspath $(PYTHON)) >/dev/null \
	&& cmake --build build/cuda-host --target $1

# PTX may name a folder of other .ptx files, such as an older card's, whose kernels then run instead.
INTERPRETED = JAXPOOL_TEST_PTX=$(abspath build/cuda-ptx)$(if $(PTX),:$(abspath $(PTX)))
CHECK_KERNELS = build/cuda-host/check_cuda $(or $(CASES),150) $(SEED)

cuda-kernels: build/cuda-ptx build/cuda-ptx-sm80/BF16.ptx
	$(call build_for_host,check_cuda check_cudnn)
	$(INTERPRETED):build/cuda-ptx-sm80 $(CHECK_KERNELS) & \
	$(INTERPRETED) $(CHECK_KERNELS); status=$$?; wait $$! && exit $$status
	build/cuda-host/check_cudnn

cuda-test: $(VENV)/installed-test build/cuda-ptx
	$(call build_for_host,_cuda xla_bridge)
	$(ON_KERNELS) $(INTERPRETED) PYTHONPATH=tests/gpu XLA_FLAGS=--xla_backend_optimization_level=0 \
		$(PYTHON) -m pytest -p interpreter -n 2 --dist loadfile -m 'not cpu and not torch and not card' \
		$(or $(TESTS),$(GPU_TESTS) tests/gpu/test_interpreter.py) $(ARGS)

cuda-check: $(VENV)/installed-test build/xla-cuda cuda-module cuda-kernels cuda-test
	$(PYTHON) -m pytest -m cuda

# bfloat16 on the oldest card is where toolkits differ. NVCC names the compiler to try.
cuda-oldest:
	@mkdir -p build
	$(NVCC) $(BF16_KERNELS) -arch=sm_75 -cubin -o build/oldest.cubin
	$(NVCC) -std=c++20 -arch=sm_75 -c -Iffi ffi/cuda/device.cu -o build/oldest.o

cuda-ceilings: $(VENV)/installed build/cuda-module/built $(NVIDIA)
	$(call build_for_host,cuda_launches)
	PATH="$(NVIDIA)/cu13/bin:$$PATH" PYTHONPATH=build/cuda-host \
		$(PYTHON) -m benchmarks.ceilings --module $(CUDA_MODULE) $(ARGS)

# On an offline GPU machine, with the packages that its Python already has.
GPU_PYTHON ?= python3
GPU_STAGES ?= verify train bench
GPU_SECONDS ?= 540
GPU_ARCHIVE ?= build/gpu-check.tar.gz
GPU_LOGS = build/gpu-check
GPU_SITE = build/gpu-site
# The installed package is the one that runs, and not the checkout's.
ON_GPU = PYTHONSAFEPATH=1 PYTHONPATH=$(abspath $(GPU_SITE)):$(CURDIR) XLA_PYTHON_CLIENT_PREALLOCATE=false
GPU_PYTEST = $(GPU_PYTHON) -m pytest -v -m 'not cpu and not torch'

# WHEEL names a wheel that was built elsewhere. Without it, the checkout is built here.
gpu-install:
	nvidia-smi
	JAXPOOL_CUDA=ON $(GPU_PYTHON) -m pip install --no-build-isolation --no-deps --no-index --upgrade \
		--config-settings build-dir=build/gpu-build --target $(GPU_SITE) $(or $(WHEEL),.)
	$(ON_GPU) $(GPU_PYTHON) -c 'import jax, jaxpool; print(jax.devices("gpu"))'

gpu-verify:
	@mkdir -p $(GPU_LOGS)
	$(ON_GPU) $(GPU_PYTHON) -m jaxpool check --json $(GPU_LOGS)/verify.json

gpu-train:
	$(ON_GPU) PYTHONSAFEPATH= $(GPU_PYTHON) examples/train_cnn.py

# A ResNet-18 step, and the pools of ResNet and VGG.
gpu-bench:
	$(ON_GPU) $(GPU_PYTHON) -m benchmarks --out $(GPU_LOGS)/bench \
		'$(or $(ROWS),^(training_step|resnet_stem|resnet_head|vgg_block2))'

gpu-test:
	$(ON_GPU) $(ON_KERNELS) $(GPU_PYTEST) -n 6 $(GPU_TESTS) $(ARGS)

# $(call sanitized, tool, tests). Every buffer gets an allocation of its own, so an overrun shows.
sanitized = $(ON_GPU) $(ON_KERNELS) XLA_PYTHON_CLIENT_ALLOCATOR=platform compute-sanitizer --tool $1 \
	--error-exitcode 1 --report-api-errors no --kernel-name kns=jaxpool \
	$(GPU_PYTEST) tests/gpu/test_every_kernel.py -k '$2'

gpu-sanitize:
	$(call sanitized,memcheck,float32 or bfloat16); memcheck=$$?; \
	$(call sanitized,racecheck,bfloat16) && exit $$memcheck

gpu-check:
	@MAKE="$(MAKE)" tests/gpu/run_stages.sh $(GPU_SECONDS) $(GPU_LOGS) $(GPU_ARCHIVE) install $(GPU_STAGES)
