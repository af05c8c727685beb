// Kernels read and write in any order, so a result may share no byte with another buffer.
#pragma once

#include "common/call.h"

namespace jaxpool {

inline bool overlap(const Buffer& a, const Buffer& b) {
  const auto start = [](const Buffer& buffer) { return reinterpret_cast<uintptr_t>(buffer.data); };
  const auto stop = [&](const Buffer& buffer) {
    uintptr_t bytes = size_of(buffer.dtype);
    for (const int64_t size : buffer.shape) bytes *= size;
    return start(buffer) + bytes;
  };
  return std::max(start(a), start(b)) < std::min(stop(a), stop(b));
}

// Operands may overlap each other.
inline void require_no_overlap(std::span<const Buffer> operands, std::span<const Buffer> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const auto overlaps = [&](const Buffer& other) { return overlap(results[i], other); };
    require(std::ranges::none_of(operands, overlaps) &&
                std::ranges::none_of(results.first(i), overlaps),
            "a result must not overlap another buffer");
  }
}

}  // namespace jaxpool
