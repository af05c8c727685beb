// A call for each technique of the CPU's planner, on which it can be forced for every dtype.
#pragma once

#include "cases.h"
#include "cpu/plan/plan.h"

namespace jaxpool::test {

struct TechniqueCase {
  cpu::Technique technique;
  const char* words;  // which the plan's text must then have
  bool (*applies)(const Problem&, cpu::Machine);
  int64_t outer, inner;
  std::vector<Axis> axes;
};

inline std::vector<TechniqueCase> technique_cases() {
  using cpu::Machine;
  constexpr auto kReduces = [](const Problem& p, Machine) {
    return p.algebra().compares() || p.algebra().sums();
  };
  constexpr auto kScatters = [](const Problem& p, Machine) { return p.algebra().scatters(); };
  constexpr auto kHasNoOffsets = [](const Problem& p, Machine) {
    return p.algebra().compares_only() || p.algebra().sums();
  };
  constexpr auto kPermutes = [](const Problem& p, Machine machine) {
    return p.algebra().merge != Merge::kMove &&
           permutes_lanes(lane_layout(p, machine).lanes, machine);
  };
  constexpr auto kIsNoIntegerSum = [](const Problem& p, Machine) {
    return p.algebra().compares() || (p.algebra().sums() && is_float(p.dtype));
  };
  // More than 1,024 pixels, up to which a sum has a fixed order.
  const std::vector<Axis> strided = {sliding(23, 3, 2, 1, 1), sliding(47, 3, 2, 1, 1)};
  const std::vector<Axis> dense = {sliding(7, 2), sliding(149, 5, 1, 2, 2)};
  return {
      {cpu::kOnePass, "direct over", kReduces, 1, 2, strided},
      {cpu::kSliding, "sliding W", kReduces, 1, 2, dense},
      {cpu::kTable, "table H", kReduces, 1, 2, strided},
      {cpu::kScan, "scan H", kReduces, 1, 2, dense},
      {cpu::kDoubling,
       "doubling W",
       kHasNoOffsets,
       1,
       1,
       {sliding(7, 2), sliding(149, 9, 1, 4, 4)}},
      {cpu::kGatherGradient, "gather gradient", kScatters, 1, 2, dense},
      {cpu::kPieces, "over pieces", kReduces, 2, 1, strided},
      {cpu::kTransposed, "transposed", kReduces, 2, 1, strided},
      {cpu::kPermuted, "permuted", kPermutes, 2, 1, strided},
      {cpu::kNarrow, "over rows", kReduces, 2, 1, strided},
      {cpu::kWholeRows, "whole rows", kIsNoIntegerSum, 3, 1, {sliding(401, 401)}},
      {cpu::kScatterStore, "scatter store", kScatters, 2, 3, {sliding(9, 2, 2), sliding(21, 3, 3)}},
      {cpu::kJoining, "scatter add", kScatters, 1, 2, dense},
      {cpu::kScreening, "", kReduces, 1, 2, strided},
      {cpu::kFactoring, "", kReduces, 1, 3, {sliding(1200, 1200)}},
      {cpu::kPrefetching, "", kReduces, 1, 2, strided},
      {cpu::kBypassing, "", kReduces, 1, 64, {sliding(5, 3, 2, 1, 1), sliding(6, 2)}},
      {cpu::kBypassing, "", kReduces, 17, 1, {sliding(4, 2, 2), sliding(128, 2, 2)}},
  };
}

}  // namespace jaxpool::test
