#include "cpu/plan/statistic_plan.h"

#include <cmath>

#include "cpu/statistic_tuning.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {
namespace {

int64_t kept_taps(const StatisticProblem& problem) {
  return problem.taps() - std::ranges::count(problem.footprint, 0);
}

bool suits_median_network(const StatisticProblem& problem) {
  const auto& [depth, height, width] = problem.geometry.axes;
  const bool is_square = depth.window == 1 && height.window == width.window &&
                         (width.window == 3 || width.window == 5) && problem.footprint.empty();
  for (int rounding = 0; rounding < std::ssize(problem.roundings); ++rounding) {
    if (problem.rank(rounding, problem.taps()) != problem.taps() / 2) return false;
  }
  return is_square && height.dilation == 1 && height.stride * width.stride <= 4 &&
         !problem.has_mask && (problem.dtype == DType::kF32 || problem.dtype == DType::kU8);
}

// The share of its taps that a window keeps when it moves along the axis.
double overlap(const Axis& axis) {
  if (axis.out == 1 || axis.stride % axis.dilation != 0) return 0;
  return double(greater(0, axis.window - axis.stride / axis.dilation)) / double(axis.window);
}

// These three are cycles for each window.
double sorting_cycles(const StatisticProblem& problem, int lanes) {
  const double taps = double(kept_taps(problem)), depth = std::log2(taps);
  const Geometry& geometry = problem.geometry;
  const int64_t windows = geometry.inner >= lanes ? lanes : lanes / geometry.axes[2].stride;
  return taps * (depth * (depth - 1) / 4 + 2) * kExchangeCycles /
         double(greater(lesser(geometry.inner, lanes), windows));
}

double sliding_cycles(const StatisticProblem& problem, int axis) {
  const auto& axes = problem.geometry.axes;
  const double elements = double(axes[0].stride) * double(axes[1].stride) * double(axes[2].stride);
  const double changes = 2 * double(kept_taps(problem)) * (1 - overlap(axes[axis]));
  return elements * kRankingCycles + changes * kToggleCycles + kSeekCycles;
}

double folding_cycles(const StatisticProblem& problem, int planes, int lanes) {
  double terms = 4;  // the load and the store
  for (int a = 0; a < kMaxAxes; ++a) {
    const double window = double(problem.geometry.axes[a].window);
    terms += problem.weights[a].empty() ? 2 * std::log2(window) : window;
  }
  return terms * planes / lanes;
}

// The size of the canvas for a tile of that shape.
Dims canvas_shape(const StatisticProblem& problem, Dims tile) {
  if (!problem.is_backward()) return span_of(problem.geometry, {{}, tile}).shape;
  for (int a = 0; a < kMaxAxes; ++a) tile[a + 1] += problem.geometry.axes[a].extent() - 1;
  return tile;
}

Dims largest_tile(Dims shape, const Dims& cuts) {
  for (int dim = 0; dim < kDims; ++dim) shape[dim] = ceil_div(shape[dim], cuts[dim]);
  return shape;
}

// Going backward, a tile folds a margin onto the elements that it copies, so it must hold both.
int64_t most_cuts(const StatisticProblem& problem, const Dims& shape, int dim) {
  if (!problem.is_backward() || dim == 0 || dim == kChannel) return shape[dim];
  const Margins& margins = problem.margins[dim - 1];
  if (margins.mode == PaddingMode::kWrap) return 1;
  return greater(1, shape[dim] / (greater(margins.low, margins.high) + 1));
}

// Halves tiles until their canvas is small enough, each time where that wastes least. Halos are
// waste, and so are runs in memory that are short beside `overhead` elements.
Dims cuts_for(const StatisticProblem& problem, const Dims& shape, int64_t elements,
              double overhead) {
  const auto size = [&](const Dims& cuts) {
    return double(volume(canvas_shape(problem, largest_tile(shape, cuts))));
  };
  const auto waste = [&](const Dims& cuts) {
    Dims tile = largest_tile(shape, cuts);
    const double halo = size(cuts) / double(volume(tile));
    return halo * (1 + overhead / double(extract_run(tile, pitches_of(shape))));
  };
  Dims cuts{1, 1, 1, 1, 1};
  while (size(cuts) > double(elements)) {
    std::optional<Dims> best;
    for (int dim = 0; dim < kDims; ++dim) {
      Dims halved = cuts;
      halved[dim] = lesser(2 * cuts[dim], most_cuts(problem, shape, dim));
      if (size(halved) > kMaxHalvedShare * size(cuts)) continue;
      if (!best || waste(halved) < waste(*best)) best = halved;
    }
    if (!best) break;
    cuts = *best;
  }
  return cuts;
}

}  // namespace

Section span_of(const Geometry& geometry, Section windows) {
  for (int dim = 1; dim < kChannel; ++dim) {
    const Axis& axis = geometry.axes[dim - 1];
    windows.first[dim] = axis.start(windows.first[dim]);
    windows.shape[dim] = (windows.shape[dim] - 1) * axis.stride + axis.extent();
  }
  return windows;
}

StatisticPlan::StatisticPlan(const StatisticProblem& problem, Machine machine, int64_t max_canvas)
    : method(kFolds),
      dtype(is_float(problem.dtype) && size_of(problem.dtype) < 4 ? DType::kF32 : problem.dtype),
      shape((problem.is_backward() ? in_shape : out_shape)(problem.geometry)) {
  const int bytes = size_of(dtype), lanes = machine.vector_bytes / bytes;
  const auto& axes = problem.geometry.axes;
  for (int a = 0; a < kMaxAxes; ++a) {
    if (axes[a].window > 1 &&
        (axes[sliding_axis].window == 1 || overlap(axes[a]) >= overlap(axes[sliding_axis])))
      sliding_axis = a;
  }
  const Axis& sliding = axes[sliding_axis];
  double cycles = 0;
  switch (problem.op) {
    case StatisticOp::kWeightedSum:
    case StatisticOp::kWeightedSpread:
      break;
    case StatisticOp::kMean:
      method = kRolling;
      break;
    case StatisticOp::kVariance:
    case StatisticOp::kDeviations:
      if (problem.rolls() && sliding.window >= kMinRolledWindow &&
          sliding.window <= kMaxRolledWindow)
        method = kRolling;
      [[fallthrough]];
    case StatisticOp::kComoment:
      state_planes = 4;
      break;
    case StatisticOp::kTake:
    case StatisticOp::kPut:
      method = kByTaps, cycles = kToggleCycles;
      break;
    case StatisticOp::kSelect:
      method = kSlidingRanks, cycles = sliding_cycles(problem, sliding_axis);
      if (suits_median_network(problem)) {
        method = kMedianNetwork, cycles = 2 * double(problem.taps()) / lanes;
      } else if (kept_taps(problem) <= kMaxSortedTaps && problem.taps() <= UINT8_MAX &&
                 sorting_cycles(problem, lanes) < cycles) {
        method = kSortingNetwork, cycles = sorting_cycles(problem, lanes);
      }
  }
  if (method == kFolds || method == kRolling) cycles = folding_cycles(problem, state_planes, lanes);

  const int planes = method == kFolds     ? 2 * state_planes
                     : method == kRolling ? 2 * (1 + state_planes)
                                          : 1 + int(problem.roundings.size());
  if (method == kSlidingRanks) {
    const int64_t window = volume(canvas_shape(problem, {1, 1, 1, 1, 1}));
    const int64_t pixels = greater(kMinRankedPixels, kRankedWindows * window);
    cuts = cuts_for(problem, {shape[0], shape[1], shape[2], shape[3], 1},
                    lesser(pixels, max_canvas), 0);
    cuts[kChannel] = ceil_div(shape[kChannel], kRankedChannels);
  } else {
    int64_t elements = kCanvasBytes / ((method == kFolds ? state_planes : planes) * bytes);
    if (method == kSortingNetwork) elements = lesser(elements, int64_t(kMaxTileCycles / cycles));
    if (method == kRolling) {
      const int64_t step = sliding.dilation * shape[kChannel];
      const int64_t lane = kRolledWindows * sliding.window * (step < lanes ? step : 1);
      elements = greater(kRolledCanvasBytes / (planes * bytes), lanes * lane);
    }
    cuts = cuts_for(problem, shape, lesser(elements, max_canvas), kRunOverheadBytes / bytes);
  }

  const Dims canvas = canvas_shape(problem, largest_tile(shape, cuts));
  scratch_bytes = volume(canvas) * (planes * bytes + 1);
  if (method == kSlidingRanks)
    scratch_bytes += canvas[1] * canvas[2] * canvas[3] * (16 + 4 * bytes);
  const Geometry& geometry = problem.geometry;
  const double array_bytes =
      double(greater(geometry.in_elements(), geometry.out_elements())) * bytes;
  const double affordable =
      (kScratchPerArray * array_bytes + kScratchAllowance) / double(scratch_bytes);
  const double useful =
      std::max(cycles * double(volume(shape)) / kCyclesPerThread, array_bytes / kBytesPerThread);
  max_threads = int64_t(std::clamp(std::min(affordable, useful), 1.0, double(tasks())));
}

// Tiles along a dimension differ in size by at most 1.
Section StatisticPlan::tile(int64_t task) const {
  Section tile;
  for (int dim = kChannel; dim >= 0; task /= cuts[dim--]) {
    const int64_t i = task % cuts[dim], size = shape[dim] / cuts[dim],
                  longer = shape[dim] % cuts[dim];
    tile.first[dim] = i * size + lesser(i, longer), tile.shape[dim] = size + (i < longer);
  }
  return tile;
}

std::string to_string(const StatisticPlan& plan, const StatisticProblem&) {
  constexpr const char* kNames[] = {"folds",           "rolling",       "median network",
                                    "sorting network", "sliding ranks", "by taps"};
  return kNames[plan.method] + (" on a canvas" + tasks_text(plan.tasks()));
}

}  // namespace jaxpool::cpu
