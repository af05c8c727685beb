# Each target builds the kernels in one way, without Python or XLA, and checks them against
# reference.h. CASES random geometries start from SEED.
CASES ?= 400
SEED ?= 0
BUILD = ../../build/native-$@
SANITIZE = -g1 -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all

# $(call build, compiler, flags, targets, CMake options)
build = cmake -S . -B $(BUILD) -G Ninja -DCMAKE_CXX_COMPILER=$1 -DCMAKE_CXX_FLAGS="$2" $4 >/dev/null \
	&& cmake --build $(BUILD) --target $3

.PHONY: asan tsan clang aarch64

# Unoptimised, it compiles five times as fast, and fails if the linker mixes instruction sets.
asan:
	$(call build,clang++,-O0 $(SANITIZE),check_cpu,-DJAXPOOL_WIDE=ON)
	$(BUILD)/check_cpu $(CASES) $(SEED)

tsan:
	$(call build,clang++,-O2 -g1 -fsanitize=thread,check_cpu)
	$(BUILD)/check_cpu 64 $(SEED)

clang:
	$(call build,clang++,-O2,check_cpu)
	$(BUILD)/check_cpu $(CASES) $(SEED)

aarch64:
	$(call build,aarch64-linux-gnu-g++,-O2 -static,check_cpu,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64)
	qemu-aarch64 $(BUILD)/check_cpu $(CASES) $(SEED)
