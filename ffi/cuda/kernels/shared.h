// Arrays in a block's shared memory.
#pragma once

#include <numeric>

#include "cuda/kernels/pack.h"

namespace jaxpool::gpu {

// An element wider than a vector is kept in several arrays, so that neighbouring threads meet
// different banks.
template <class T>
class SharedArray {
 public:
  static JAXPOOL_HD constexpr int bytes(int size) {
    return (size * int(sizeof(T)) + kVectorBytes - 1) / kVectorBytes * kVectorBytes;
  }

  // Takes its bytes from `memory`, and advances it.
  JAXPOOL_DEVICE SharedArray(char*& memory, int size) : first_(memory), size_(size) {
    memory += bytes(size);
  }

  JAXPOOL_DEVICE T operator[](int i) const {
    Parts parts;
    JAXPOOL_UNROLL
    for (int k = 0; k < kChunks; ++k) parts.chunks[k] = *chunk(i, k);
    return bit_cast<T>(parts);
  }

  JAXPOOL_DEVICE void set(int i, const T& value) const {
    const Parts parts = bit_cast<Parts>(value);
    JAXPOOL_UNROLL
    for (int k = 0; k < kChunks; ++k) *chunk(i, k) = parts.chunks[k];
  }

  // The same from global memory: see `start_copy`.
  JAXPOOL_DEVICE void start_copy(int i, const void* source) const {
    static_assert(kChunks == 1);
    gpu::start_copy(chunk(i, 0), static_cast<const Chunk*>(source));
  }

  // Every `step`th element from `first` on. Each address then takes one multiply-add.
  JAXPOOL_DEVICE SharedArray line(int first, int step) const {
    SharedArray view = *this;
    view.first_ += first * step_;
    view.step_ *= step;
    return view;
  }

 private:
  using Chunk = AccessOf<std::gcd(sizeof(T), size_t{kVectorBytes})>;
  static constexpr int kChunkBytes = sizeof(Chunk), kChunks = sizeof(T) / kChunkBytes;
  struct Parts {
    Chunk chunks[kChunks];
  };

  JAXPOOL_DEVICE Chunk* chunk(int i, int k) const {
    return reinterpret_cast<Chunk*>(first_ + k * size_ * kChunkBytes + i * step_);
  }

  char* first_;
  int size_, step_ = kChunkBytes;
};

// Shares the items below `count` among a block's threads, then waits for them all.
template <class Block, class Visit>
JAXPOOL_DEVICE void each_item(const Block& block, int count, Visit visit) {
  block.each_thread([&](int thread) {
    JAXPOOL_UNROLL_BY(1)
    for (int item = thread; item < count; item += block.threads) visit(item);
  });
}

}  // namespace jaxpool::gpu
