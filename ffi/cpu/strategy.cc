#include "cpu/strategy.h"

#include <algorithm>
#include <cmath>

#include "cpu/job.h"

namespace jaxpool::cpu {
namespace {

// Costs per result, in taps.
constexpr double kPassCost = 1.5;
constexpr double kScanCostPerSource = 2.75;
constexpr double kScanCostPerResult = 1.5;
constexpr int64_t kMostDirectTaps = 32;     // more streams than a prefetcher follows
constexpr int64_t kMostTapsInARun = 4096;   // a longer sum loses too many digits
constexpr int64_t kMostCollectedTaps = 27;  // beyond it, scattering scalars is faster
constexpr double kMostScratchBytes = 8 << 20;

// A long global axis as two or three, so that each pass takes few taps. Offsets stay the same.
Geometry factored(Geometry geometry, int64_t longest) {
  auto& axes = geometry.axes;
  if (!axes[0].is_identity() || !axes[1].is_identity()) return geometry;
  for (int a = kMaxAxes - 1; a > 0 && axes[a].is_global() && axes[a].size > longest; --a) {
    const int64_t size = axes[a].size;
    int64_t factor = kMostDirectTaps / 2;
    while (size % factor != 0) --factor;
    if (factor < 4) break;
    axes[a] = {factor, 1, factor}, axes[a - 1] = {size / factor, 1, size / factor};
  }
  return geometry;
}

double mean_taps(const Reach& reach) {
  const double all = double(reach.axis.out) * double(reach.axis.radix());
  return std::min(all / double(reach.results()), double(reach.most_taps()));
}

double mean_taps(const Reaches& reaches) {
  return mean_taps(reaches[0]) * mean_taps(reaches[1]) * mean_taps(reaches[2]);
}

double scan_cost(const Reach& reach) {
  const double sources = double(reach.sources()) / double(reach.results());
  return reach.axis.dilation > 1 ? INFINITY : kScanCostPerSource * sources + kScanCostPerResult;
}

}  // namespace

bool suits_collecting(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  return geometry.offset_count() <= kMostCollectedTaps &&
         std::ranges::none_of(geometry.axes, &Axis::adaptive);
}

Strategy::Strategy(const Problem& problem, const Reduction& kernels)
    : kernels(kernels),
      geometry(problem.writes_input_shape()
                   ? problem.geometry
                   : factored(problem.geometry,
                              problem.geometry.inner < kernels.lanes ? 256 : kMostDirectTaps)),
      reaches(reaches_of(geometry, problem.writes_input_shape())),
      windows(reaches_of(geometry, false)),
      source_pitches(pitches_of((problem.writes_input_shape() ? out_shape : in_shape)(geometry))),
      result_pitches(pitches_of((problem.writes_input_shape() ? in_shape : out_shape)(geometry))),
      interleaves(geometry.inner < kernels.lanes),
      tiling(choose_tiling(problem)) {}

// All axes in one pass, or one at a time from the last, which keeps the row-major tie rule.
void Strategy::choose_steps(const Problem& problem) {
  double separate_cost = 0, most_taps = 1, results = 1;
  for (const Reach& reach : reaches) results *= double(greater(1, reach.sources()));
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    const Reach& reach = reaches[a];
    if (reach.axis.is_identity()) continue;
    results *= double(reach.results()) / double(greater(1, reach.sources()));
    most_taps *= double(reach.most_taps());
    separate_cost += results * (std::min(mean_taps(reach), scan_cost(reach)) + kPassCost);
    const bool scans = scan_cost(reach) < mean_taps(reach);
    steps[step_count++] = {scans ? StageSpec::kScan : StageSpec::kDirect, a, a};
  }
  const double joint_cost = results * (mean_taps(reaches) + kPassCost);
  if (problem.op == Op::kScatter) {
    steps[0] = {StageSpec::kCollect, 0, kMaxAxes - 1}, step_count = 1;
  } else if (step_count == 0 || (joint_cost < separate_cost && most_taps <= kMostDirectTaps)) {
    steps[0] = {StageSpec::kDirect, 0, kMaxAxes - 1}, step_count = 1;
  }
}

Tiling Strategy::choose_tiling(const Problem& problem) {
  choose_steps(problem);
  const int bytes = size_of(problem.dtype);
  const bool spreads = problem.op == Op::kSpread;
  const Appetite in_place{
      .element_bytes = bytes, .channel_unit = kernels.lanes, .halo_weight = 0.25};
  Appetite appetite = in_place;
  if (interleaves) {
    appetite = {bytes, kernels.lanes, int(geometry.inner), bytes,
                bytes + (problem.offsets != nullptr)};
  }
  if (spreads) appetite.source_bytes += kernels.partial_bytes;
  if (step_count > 1) appetite.between_bytes = kernels.partial_bytes * (step_count - 1);
  if (spreads || step_count > 1 || steps[0].method == StageSpec::kScan) appetite.halo_weight = 1;
  const Tiling tiling(reaches, geometry.outer, geometry.inner, appetite);

  bool is_unwieldy = tiling.scratch_bytes() > kMostScratchBytes;
  for (const Reach& reach : reaches) is_unwieldy |= reach.most_taps() > kMostTapsInARun;
  const double visits = mean_taps(reaches) * double(geometry.out_pixels());
  if (!is_unwieldy || problem.writes_input_shape() || visits > 16 * double(geometry.in_pixels())) {
    return tiling;
  }
  interleaves = false;
  steps[0] = {StageSpec::kWalk, 0, kMaxAxes - 1}, step_count = 1;
  return {reaches, geometry.outer, geometry.inner, in_place};
}

}  // namespace jaxpool::cpu
