// The table of operations. Binding, validation and planning all read it.
//
// Operations come in *families*. Those of one family take the same attributes and are described by
// the same problem type. Each family has an enum of its own, so a dispatcher is a `switch` with no
// default, and a missing case is a compile error.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <span>
#include <utility>

#include "common/dtype.h"

namespace jaxpool {

enum class Content : uint8_t {
  kValues,   // of one of the operation's dtypes, the same in all its buffers
  kOffsets,  // see Geometry; unsigned, and as narrow as the window allows
  kIndices,  // int32 numbers of pixels
  kOther,    // whatever the family checks for itself
};

// Whether a buffer is shaped like a pool's input, `x`, or like its output, `y`.
enum class Side : uint8_t { kInput, kOutput, kOther };

struct BufferSpec {
  Content content = Content::kOther;
  Side side = Side::kOther;
  bool operator==(const BufferSpec&) const = default;
};

class BufferSpecs {
 public:
  constexpr BufferSpecs(std::initializer_list<BufferSpec> specs) : count_(specs.size()) {
    std::ranges::copy(specs, specs_.begin());
  }
  constexpr size_t size() const { return count_; }
  constexpr const BufferSpec& operator[](size_t i) const { return specs_[i]; }
  constexpr const BufferSpec* begin() const { return specs_.data(); }
  constexpr const BufferSpec* end() const { return specs_.data() + count_; }

 private:
  std::array<BufferSpec, 4> specs_{};
  size_t count_;
};

// Applied to the rounded result. Where its slope is 0, or the result NaN, there is no winner.
enum class Activation : int32_t { kNone = 0, kRelu = 1, kRelu6 = 2 };

// A forward operation computes each element of `y`, and a backward one each element of `x`.
enum class Direction : uint8_t { kForward, kBackward };

template <class Enum>
struct Operation {
  Enum op;
  // It lives on in compilation caches, so a change in its meaning takes a new name.
  const char* target;
  BufferSpecs operands, results;
  Direction direction;
  DTypeSet dtypes;  // of its values
  bool activates = false;

  constexpr bool uses(Content content) const {
    return std::ranges::count(operands, content, &BufferSpec::content) +
           std::ranges::count(results, content, &BufferSpec::content);
  }
};

inline constexpr BufferSpec kX{Content::kValues, Side::kInput}, kY{Content::kValues, Side::kOutput};
inline constexpr BufferSpec kOffsets{Content::kOffsets, Side::kOutput};
inline constexpr BufferSpec kIndices{Content::kIndices, Side::kOutput};

// The family of windows on a grid: sliding, adaptive and global pools. See problem.h.
enum class Op : uint8_t {
  kExtremum,         // the maximum or minimum of each window
  kExtremumOffsets,  // the same, and where in the window it lies
  kGather,           // the element that each offset names, or 0
  kScatter,          // the transpose of kGather, for offsets that an extremum gave
  kSum,              // the sum of each window, divided
  kSpread,           // the transpose of kSum
  kLocate,           // the pixel that each offset names, or -1
  kUnpool,           // writes at indices; the last of equal ones wins
  kPick,             // the transpose of kUnpool
};

// How an operation makes one result of its sources.
enum class Merge : uint8_t {
  kCompare,  // keeps the best one. So taps may be merged twice, and the first of a tie wins
  kAdd,      // so each tap counts once, and long runs round
  kMove,     // there is only one
};

// Which taps take part.
enum class Selection : uint8_t {
  kAll,
  kFindsOffsets,    // all, and it writes down which one won
  kFollowsOffsets,  // the one that each window's offset names
  kFollowsIndices,
};

// What planners and kernels may know of an operation. They ask this, and never compare an `Op`.
// Code that differs for each kind is a `switch` with no default.
struct Algebra {
  Merge merge;
  Selection selection;

  constexpr bool compares() const { return merge == Merge::kCompare; }
  constexpr bool adds() const { return merge == Merge::kAdd; }
  constexpr bool finds_offsets() const { return selection == Selection::kFindsOffsets; }
  constexpr bool follows_offsets() const { return selection == Selection::kFollowsOffsets; }
  constexpr bool follows_indices() const { return selection == Selection::kFollowsIndices; }
  constexpr bool has_offsets() const { return finds_offsets() || follows_offsets(); }

  // Adds every tap, in either direction, and so takes a divisor.
  constexpr bool sums() const { return adds() && selection == Selection::kAll; }
  // Adds each window's value at its offset.
  constexpr bool scatters() const { return adds() && follows_offsets(); }
  // An extremum that keeps no offsets.
  constexpr bool compares_only() const { return compares() && !finds_offsets(); }
};

struct WindowOperation : Operation<Op> {
  Algebra algebra;
};

// clang-format off
inline constexpr WindowOperation kWindowOps[] = {
  // op                   target                      operands        results         direction             dtypes           activates  algebra
  {{Op::kExtremum,        "jaxpool_extremum",         {kX},           {kY},           Direction::kForward,  kOrderedDTypes,  true},     {Merge::kCompare, Selection::kAll}},
  {{Op::kExtremumOffsets, "jaxpool_extremum_offsets", {kX},           {kY, kOffsets}, Direction::kForward,  kOrderedDTypes,  true},     {Merge::kCompare, Selection::kFindsOffsets}},
  {{Op::kGather,          "jaxpool_gather",           {kX, kOffsets}, {kY},           Direction::kForward,  kFloatDTypes},              {Merge::kMove,    Selection::kFollowsOffsets}},
  {{Op::kScatter,         "jaxpool_scatter",          {kY, kOffsets}, {kX},           Direction::kBackward, kFloatDTypes},              {Merge::kAdd,     Selection::kFollowsOffsets}},
  {{Op::kSum,             "jaxpool_sum",              {kX},           {kY},           Direction::kForward,  kSummableDTypes, true},     {Merge::kAdd,     Selection::kAll}},
  {{Op::kSpread,          "jaxpool_spread",           {kY},           {kX},           Direction::kBackward, kFloatDTypes},              {Merge::kAdd,     Selection::kAll}},
  {{Op::kLocate,          "jaxpool_locate",           {kOffsets},     {kIndices},     Direction::kForward,  {}},                        {Merge::kMove,    Selection::kFollowsOffsets}},
  {{Op::kUnpool,          "jaxpool_unpool",           {kY, kIndices}, {kX},           Direction::kBackward, kOrderedDTypes},            {Merge::kMove,    Selection::kFollowsIndices}},
  {{Op::kPick,            "jaxpool_pick",             {kX, kIndices}, {kY},           Direction::kForward,  kOrderedDTypes},            {Merge::kMove,    Selection::kFollowsIndices}},
};
// clang-format on

constexpr const WindowOperation& operation(Op op) { return kWindowOps[size_t(op)]; }
constexpr Algebra algebra(Op op) { return operation(op).algebra; }

static_assert(std::ranges::all_of(kWindowOps, [](auto& row) { return &operation(row.op) == &row; }),
              "the rows must be in the order of the enum");

// Modules that earlier releases exported call the same operations on the CPU by these names too.
inline constexpr std::pair<const char*, Op> kFormerTargets[] = {
    {"jaxpool_staged_extremum", Op::kExtremum},
    {"jaxpool_staged_extremum_offsets", Op::kExtremumOffsets},
    {"jaxpool_staged_scatter", Op::kScatter},
    {"jaxpool_staged_sum", Op::kSum},
    {"jaxpool_staged_byte_sum", Op::kSum},
    {"jaxpool_staged_norm", Op::kSum},
    {"jaxpool_staged_spread", Op::kSpread},
    {"jaxpool_staged_norm_gradient", Op::kSpread},
};

// The family of regions, whose boxes are data. See regions.h.
enum class RegionOp : uint8_t {
  kAlign,           // the mean of each bin's samples; its first operand repeats for each level
  kSpread,          // the transpose of kAlign, for one level
  kMaximum,         // the maximum of each bin, or 0
  kMaximumIndices,  // the same, and its pixel
  kGather,          // the element at each index, or 0 if that is not in its bin
  kScatter,         // the transpose of kGather
};

inline constexpr BufferSpec kShapes{}, kMaps{};

struct RegionOperation : Operation<RegionOp> {
  Algebra algebra;  // a winner is written down as an index, not as an offset
};

// clang-format off
inline constexpr RegionOperation kRegionOps[] = {
  // op                        target                         operands                        results         direction             dtypes            algebra
  {{RegionOp::kAlign,          "jaxpool_roi_align",           {kX, kShapes, kMaps},           {kY},           Direction::kForward,  kFloatDTypes},    {Merge::kAdd,     Selection::kAll}},
  {{RegionOp::kSpread,         "jaxpool_roi_spread",          {kY, kShapes, kMaps},           {kX},           Direction::kBackward, kFloatDTypes},    {Merge::kAdd,     Selection::kAll}},
  {{RegionOp::kMaximum,        "jaxpool_roi_maximum",         {kX, kShapes, kMaps},           {kY},           Direction::kForward,  kSummableDTypes}, {Merge::kCompare, Selection::kAll}},
  {{RegionOp::kMaximumIndices, "jaxpool_roi_maximum_indices", {kX, kShapes, kMaps},           {kY, kIndices}, Direction::kForward,  kFloatDTypes},    {Merge::kCompare, Selection::kFindsOffsets}},
  {{RegionOp::kGather,         "jaxpool_roi_gather",          {kX, kIndices, kShapes, kMaps}, {kY},           Direction::kForward,  kFloatDTypes},    {Merge::kMove,    Selection::kFollowsIndices}},
  {{RegionOp::kScatter,        "jaxpool_roi_scatter",         {kY, kIndices, kShapes, kMaps}, {kX},           Direction::kBackward, kFloatDTypes},    {Merge::kAdd,     Selection::kFollowsIndices}},
};
// clang-format on

constexpr const RegionOperation& operation(RegionOp op) { return kRegionOps[size_t(op)]; }
constexpr Algebra algebra(RegionOp op) { return operation(op).algebra; }

static_assert(std::ranges::all_of(kRegionOps, [](auto& row) { return &operation(row.op) == &row; }),
              "the rows must be in the order of the enum");

}  // namespace jaxpool
