// What planning needs to know about a GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/tuning.h"

namespace jaxpool::gpu {

struct Card {
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes_per_multiprocessor;
  int max_shared_bytes;                 // of one block
  int64_t max_elements = kMaxElements;  // of an array in a launch with 32-bit indices

  // How many threads of our kernels it runs at once.
  constexpr int64_t threads() const {
    return int64_t{multiprocessors} * std::min(threads_per_multiprocessor, kResidentThreads);
  }
};

// A well-known card of each generation, to plan for where there is none to ask.
constexpr Card nominal_card(int compute_capability) {
  if (compute_capability >= 120) return {170, 1536, 100 << 10, 99 << 10};   // RTX 5090
  if (compute_capability >= 100) return {148, 2048, 228 << 10, 227 << 10};  // B200
  if (compute_capability >= 90) return {132, 2048, 228 << 10, 227 << 10};   // H100
  if (compute_capability >= 86) return {128, 1536, 100 << 10, 99 << 10};    // RTX 4090
  if (compute_capability >= 80) return {108, 2048, 164 << 10, 163 << 10};   // A100
  return {40, 1024, 64 << 10, 64 << 10};                                    // T4
}

}  // namespace jaxpool::gpu
