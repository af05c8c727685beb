// The few things that differ between a GPU and the host, where tests run this same source.
//
// Planners launch kernels on a Device, which provides
//   for_each(items, kernel)      kernel(item) for each item, one thread each
//   cooperate(grid, kernel)      kernel(block) for each block; see Block in cuda/launch.cu
//   clear(pointer, bytes)
//   scratch(bytes)               memory that lasts until the call's kernels have run
//   most_elements                how many elements of an array one 32-bit launch may cover
#pragma once

#include <vector_types.h>

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define JAXPOOL_DEVICE __device__ __forceinline__
#define JAXPOOL_PRAGMA(text) _Pragma(#text)
#else
#define JAXPOOL_DEVICE inline
#define JAXPOOL_PRAGMA(text)
#endif
#define JAXPOOL_UNROLL JAXPOOL_PRAGMA(unroll)
#define JAXPOOL_UNROLL_BY(count) JAXPOOL_PRAGMA(unroll count)

namespace jaxpool::gpu {

inline constexpr int kWarp = 32;
inline constexpr int kItemsPerBlock = 256;
inline constexpr int kMostThreads = 512;           // in a block that cooperates
inline constexpr int kMostSharedBytes = 56 << 10;  // sm_75 allows 64 KB; four blocks fit on sm_90
// Half the range of int32, which leaves room for positions a little outside an array.
inline constexpr int64_t kMostElements = int64_t{1} << 30;

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes;
};

template <class To, class From>
JAXPOOL_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// A load from memory that the running kernel does not write, so it may move ahead of stores.
template <class T>
JAXPOOL_DEVICE T read_only(const T* address) {
#ifdef __CUDA_ARCH__
  return __ldg(address);
#else
  return *address;
#endif
}

// Unlike a floating-point sum, a maximum does not depend on the order in which threads arrive.
JAXPOOL_DEVICE void raise_to(uint32_t* address, uint32_t value) {
#ifdef __CUDA_ARCH__
  atomicMax(address, value);
#else
  if (*address < value) *address = value;
#endif
}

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
