// What kernels are written with. A plain C++ compiler can read them, and so list their launches.
//
// Kernels are launched on a Device, which provides
//   card                         its limits: see cuda/card.h
//   for_each(items, kernel)      kernel(item) for each item, one thread each
//   cooperate(grid, kernel)      kernel(block) for each block; see Block in cuda/launch.cu
//   clear(pointer, bytes)
#pragma once

#include <vector_types.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "cuda/tuning.h"

#ifdef __CUDACC__
#include <cuda_pipeline_primitives.h>

#define JAXPOOL_DEVICE __device__ __forceinline__
#define JAXPOOL_PRAGMA(text) _Pragma(#text)
#else
#define JAXPOOL_DEVICE inline
#define JAXPOOL_PRAGMA(text)
#endif
#define JAXPOOL_UNROLL JAXPOOL_PRAGMA(unroll)
#define JAXPOOL_UNROLL_BY(count) JAXPOOL_PRAGMA(unroll count)

namespace jaxpool::gpu {

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes;
};

// What a plan gives to every kernel's `launch`, besides that kernel's own parameters.
struct Launch {
  bool has_wide_indices;
  void* scratch;
};

[[noreturn]] inline void no_kernel() {
  throw std::logic_error("the plan names a kernel that does not exist");
}

template <class To, class From>
JAXPOOL_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

#ifdef __CUDACC__

// A load from memory that the running kernel does not write, so it may move ahead of stores.
template <class T>
JAXPOOL_DEVICE T read_only(const T* address) {
  return __ldg(address);
}

JAXPOOL_DEVICE uint32_t multiply_high(uint32_t a, uint32_t b) { return __umulhi(a, b); }

// Of a word that is not 0.
JAXPOOL_DEVICE int lowest_bit(uint32_t word) { return __ffs(word) - 1; }

// Starts to copy from global to shared memory, with no register in between where the card can.
// The thread must `finish_copies` before the end of its step.
template <class Access>
JAXPOOL_DEVICE void start_copy(Access* shared, const Access* global) {
  __pipeline_memcpy_async(shared, global, sizeof(Access));
}
JAXPOOL_DEVICE void finish_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

// Unlike a floating-point sum, a maximum does not depend on the order in which threads arrive.
JAXPOOL_DEVICE void atomic_max(uint32_t* address, uint32_t value) { atomicMax(address, value); }

#else  // which never runs a kernel

template <class T>
T read_only(const T* address);
uint32_t multiply_high(uint32_t a, uint32_t b);
int lowest_bit(uint32_t word);
void start_copy(void* shared, const void* global);
void finish_copies();
void atomic_max(uint32_t* address, uint32_t value);

#endif

template <class T>
JAXPOOL_DEVICE T least(T a, T b) {
  return a < b ? a : b;
}
template <class T>
JAXPOOL_DEVICE T most(T a, T b) {
  return a > b ? a : b;
}
JAXPOOL_DEVICE bool is_within(int position, int size) {
  return unsigned(position) < unsigned(size);
}

}  // namespace jaxpool::gpu
