// Overrules the planner, so that a test can reach a technique and a benchmark can measure it.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

namespace jaxpool::cpu {

// Each is one bit of a set. docs/cpu.md says what they are, under these names.
enum Technique : uint32_t {
  kOnePass = 1 << 0,
  kSliding = 1 << 1,
  kTable = 1 << 2,
  kScan = 1 << 3,
  kDoubling = 1 << 4,
  kGatherGradient = 1 << 5,
  kPieces = 1 << 6,
  kTransposed = 1 << 7,
  kPermuted = 1 << 8,
  kNarrow = 1 << 9,
  kWholeRows = 1 << 10,
  kMaskedSum = 1 << 11,
  kScatterStore = 1 << 12,
  kJoining = 1 << 13,
  kScreening = 1 << 14,
  kFactoring = 1 << 15,
  kPrefetching = 1 << 16,
  kBypassing = 1 << 17,
};
using Techniques = uint32_t;

inline constexpr const char* kTechniqueNames[] = {
    "one pass",      "sliding",    "table",     "scan",      "doubling",    "gather gradient",
    "pieces",        "transposed", "permuted",  "narrow",    "whole rows",  "masked sum",
    "scatter store", "joining",    "screening", "factoring", "prefetching", "bypassing"};

// It only chooses among plans that can run the call, so results stay right.
struct Forcing {
  Techniques wanted = 0, avoided = 0;
  int64_t tile_bytes = 0;  // if set, tiles and loads are about this small

  bool operator==(const Forcing&) const = default;

  // Whether to use a technique that can be used.
  bool uses(Technique technique, bool is_faster) const {
    return (wanted & technique) || (is_faster && !(avoided & technique));
  }

  // Of several ways, that with the least rank is taken.
  std::pair<int, double> rank(Techniques used, double cycles) const {
    return {std::popcount(used & avoided) - std::popcount(used & wanted), cycles};
  }
};

}  // namespace jaxpool::cpu
