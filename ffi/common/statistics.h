// The family of window statistics: weighted sums, variances and order statistics. Only the CPU has
// kernels for it.
//
// Unlike those of `Op`, its operations know each tap by its number: its row-major rank in the
// window, padding included. An operation that `takes_mask` may have one more operand, which is
// uint8, is shaped like `x`, and is 0 where an element is not there.
#pragma once

#include <array>

#include "common/problem.h"

namespace jaxpool {

enum class StatisticOp : uint8_t {
  kWeightedSum,
  kWeightedSpread,  // the transpose of kWeightedSum
  kMean,            // NaN if too few are valid; and perhaps their count. Its windows must roll
  kVariance,        // or its root. Before it, perhaps a weight, and the mean as anchor + shift
  kComoment,        // dx, x, anchor, shift -> each window's sum of dx * (x - mean)
  kDeviations,      // the transpose of kComoment
  kSelect,          // an element for each rounding of a rank; and perhaps then the tap of each
  kTake,            // the element at each window's tap, or 0
  kPut,             // the transpose of kTake
};

struct StatisticOperation : Operation<StatisticOp> {
  bool takes_mask;
};

inline constexpr DTypeSet kWideFloatDTypes = {DType::kF32, DType::kF64};
inline constexpr DTypeSet kRankedDTypes = kWideFloatDTypes | DTypeSet{DType::kI32, DType::kU8};
inline constexpr BufferSpec kTaps{Content::kOther, Side::kOutput};

// clang-format off
inline constexpr StatisticOperation kStatisticOps[] = {
  // op                           target                     operands          results           direction             dtypes             takes_mask
  {{StatisticOp::kWeightedSum,    "jaxpool_weighted_sum",    {kX},             {kY},             Direction::kForward,  kSummableDTypes},  false},
  {{StatisticOp::kWeightedSpread, "jaxpool_weighted_spread", {kY},             {kX},             Direction::kBackward, kFloatDTypes},     false},
  {{StatisticOp::kMean,           "jaxpool_mean",            {kX},             {kY},             Direction::kForward,  kWideFloatDTypes}, true},
  {{StatisticOp::kVariance,       "jaxpool_variance",        {kX},             {kY},             Direction::kForward,  kWideFloatDTypes}, true},
  {{StatisticOp::kComoment,       "jaxpool_comoment",        {kX, kX, kY, kY}, {kY},             Direction::kForward,  kWideFloatDTypes}, true},
  {{StatisticOp::kDeviations,     "jaxpool_deviations",      {kY, kX, kY, kY}, {kX},             Direction::kBackward, kWideFloatDTypes}, true},
  {{StatisticOp::kSelect,         "jaxpool_select",          {kX},             {kY},             Direction::kForward,  kRankedDTypes},    true},
  {{StatisticOp::kTake,           "jaxpool_take",            {kX, kTaps},      {kY},             Direction::kForward,  kWideFloatDTypes}, false},
  {{StatisticOp::kPut,            "jaxpool_put",             {kY, kTaps},      {kX},             Direction::kBackward, kWideFloatDTypes}, false},
};
// clang-format on

constexpr const StatisticOperation& operation(StatisticOp op) { return kStatisticOps[size_t(op)]; }

static_assert(std::ranges::all_of(kStatisticOps,
                                  [](auto& row) { return &operation(row.op) == &row; }),
              "the rows must be in the order of the enum");

// Of the rank `q * (count - 1)`. The nearest of two is the even one.
enum class Rounding : int64_t { kLower, kHigher, kNearest };

inline constexpr int64_t kMaxRankedTaps = 1 << 20;

// A *position* along an axis counts from its first element, so those in the low padding are
// negative. The geometry is the call's own, and knows nothing of the margins.
struct StatisticProblem {
  StatisticOp op;
  Geometry geometry;
  DType dtype;
  Margins margins[kMaxAxes] = {};
  std::span<const double> weights[kMaxAxes] = {};  // empty if all are 1
  Divisor counted = Divisor::kConstant;  // a weighted sum is divided by the weight of these taps
  int64_t ddof = 0, min_count = 0;
  bool takes_root = false;

  double q = 0;
  std::span<const int64_t> roundings = {};
  std::span<const uint8_t> footprint = {};  // 0 for each tap that is left out; empty if none is
  bool finds_taps = false;

  std::array<const void*, 4> operands = {};
  std::array<void*, 4> results = {};
  int result_count = 1;
  bool has_mask = false;
  const uint8_t* mask = nullptr;

  bool is_backward() const { return operation(op).direction == Direction::kBackward; }
  int64_t result_elements() const {
    return is_backward() ? geometry.in_elements() : geometry.out_elements();
  }
  int64_t taps() const {
    return geometry.axes[0].window * geometry.axes[1].window * geometry.axes[2].window;
  }
  // Whether the windows have equal weights, lie along one axis, and start at every position.
  bool rolls() const {
    return std::ranges::count(geometry.axes, 1, &Axis::window) == kMaxAxes - 1 &&
           std::ranges::count(geometry.axes, 1, &Axis::stride) == kMaxAxes &&
           weights[kMaxAxes - 1].empty();
  }
  DType tap_dtype() const { return offset_type_for(taps()); }

  // The positions that hold elements, or copies of them.
  Run real(int axis) const {
    return {-margins[axis].low, greater(0, geometry.axes[axis].end() + margins[axis].total())};
  }

  // Which of `count` sorted elements a rounding selects.
  int64_t rank(int rounding, int64_t count) const;
};

struct StatisticFamily {
  struct Attributes {
    int64_t first_axis = 0;
    std::span<const int64_t> axes = {}, modes = {};
    std::span<const double> weights = {};  // those of each pooled axis in turn
    int64_t counted = 0, ddof = 0, min_count = 0;
    bool takes_root = false;
    double q = 0;
    std::span<const int64_t> roundings = {};
    std::span<const uint8_t> footprint = {};
    bool finds_taps = false;
  };

  static constexpr auto& kOperations = kStatisticOps;
  static constexpr std::tuple kAttributes = {
      Attribute{"first_axis", &Attributes::first_axis},
      Attribute{"axes", &Attributes::axes},
      Attribute{"modes", &Attributes::modes},
      Attribute{"weights", &Attributes::weights, true},
      Attribute{"counted", &Attributes::counted, true},
      Attribute{"ddof", &Attributes::ddof, true},
      Attribute{"min_count", &Attributes::min_count, true},
      Attribute{"takes_root", &Attributes::takes_root, true},
      Attribute{"q", &Attributes::q, true},
      Attribute{"roundings", &Attributes::roundings, true},
      Attribute{"footprint", &Attributes::footprint, true},
      Attribute{"finds_taps", &Attributes::finds_taps, true}};

  // Throws std::invalid_argument with the cause. Taps are data, so kernels bound them themselves.
  static StatisticProblem describe(StatisticOp op, const Attributes& attributes,
                                   std::span<const Buffer> operands,
                                   std::span<const Buffer> results);
};

}  // namespace jaxpool
