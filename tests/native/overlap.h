// Buffers that share some of their bytes, which no call from Python can arrange.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "common/overlap.h"

namespace jaxpool::test {

inline void check_overlaps() {
  static float memory[32];
  static constexpr int64_t kEight[] = {2, 4}, kEmpty[] = {2, 0};
  const auto floats = [](int first) { return Buffer{DType::kF32, kEight, memory + first}; };
  const Buffer bytes{DType::kU8, kEight, memory + 10}, empty{DType::kF32, kEmpty, memory + 10};
  const struct {
    const char* name;
    std::vector<Buffer> operands, results;
    bool is_refused;
  } calls[] = {
      {"the same buffer", {floats(8)}, {floats(8)}, true},
      {"a result that starts in an operand", {floats(0), floats(8)}, {floats(15)}, true},
      {"a result that ends in an operand", {floats(8)}, {floats(1)}, true},
      {"a result within an operand", {floats(8)}, {floats(0), bytes}, true},
      {"a result within a result", {floats(0)}, {floats(8), bytes}, true},
      {"neighbours", {floats(8)}, {floats(0), floats(16)}, false},
      {"neighbours of two dtypes", {bytes}, {floats(12)}, false},
      {"operands that overlap", {floats(0), floats(4)}, {floats(12)}, false},
      {"an empty result", {floats(8)}, {empty}, false},
  };
  for (const auto& call : calls) {
    bool was_refused = false;
    try {
      require_no_overlap(call.operands, call.results);
    } catch (const std::invalid_argument&) {
      was_refused = true;
    }
    if (was_refused == call.is_refused) continue;
    std::fprintf(stderr, "wrongly %s: %s\n", was_refused ? "refused" : "accepted", call.name);
    std::exit(1);
  }
}

}  // namespace jaxpool::test
