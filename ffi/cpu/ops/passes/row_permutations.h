// The tables of the permuted kernels: for each vector of a row of results, where its taps lie.
#pragma once

#include <unordered_map>
#include <vector>

#include "cpu/ops/passes/sized_pass.h"

namespace jaxpool::cpu {

// Groups follow a few *patterns*, even among uneven bins, and each pattern is listed once. So an
// object must stay with one axis of one call.
class RowPermutations {
 public:
  void plan(const Kernels& kernels, const SizedPass& pass);

  void lend_to(KernelArguments& arguments) const;
  int64_t group_count() const { return std::ssize(groups_); }

 private:
  int64_t pattern_of(const AxisMap& map, Run pixels) const;
  LanePattern add_pattern(const SizedPass& pass, Run pixels);
  int32_t add_table(std::span<const int64_t> lanes);

  std::array<int64_t, 2> signature_{};  // of the row that `groups_` are for
  int lanes_, lane_bytes_;
  std::vector<int32_t> carries_;  // the phases at which an edge of a group's bins moves on
  std::vector<LaneGroup> groups_;
  std::unordered_map<int64_t, LanePattern> patterns_;
  std::vector<Pick> picks_;
  std::vector<char> tables_;
};

}  // namespace jaxpool::cpu
