// A plan says which kernel runs a problem, and with what parameters. Planning is a pure function,
// and needs nothing of CUDA.
#pragma once

#include <string>
#include <variant>

#include "common/problem.h"
#include "cuda/card.h"

namespace jaxpool::gpu {

// A thread works on a *pack* of elements at once, and these are its *lanes*.
enum class Lanes : uint8_t {
  kOne,
  kChannels,  // neighbouring channels of one pixel: one vector access
  kImages,    // the same element of several images: an access each, but one index computation
  kRow,       // neighbouring pixels, where there is one channel: one vector access
  kHalfRow,   // the same with half a vector, for rows that hold no whole number of them
  kPair,      // the same with two pixels
};

// Any geometry: a thread visits every tap of one window, or every window of one element.
struct DirectPlan {
  Lanes lanes;
};

// The gradient of windows that do not overlap: an element has one window at most.
struct DisjointPlan {
  Lanes lanes;
};

// The gradient of global pooling, where the channels fill no vector.
struct GlobalPlan {};

// Strided or global windows over small images, which a block first copies to shared memory.
struct WholeImagesPlan {
  int images_per_block, threads;
};

// The gradient over many images, where at most two windows hold an element along each axis.
struct TwoByTwoPlan {
  int images_per_thread;
};

// A window that is fixed at compile time.
struct StripPlan {
  int shape;  // in kStripShapes
  int rows_per_strip;
};

struct TileSize {
  int planes, rows, columns, packs;
};

// Large windows of stride 1, one axis at a time in shared memory.
struct SeparablePlan {
  Lanes lanes;
  TileSize tile;
  int threads;
};

// The same for one large image. See Slices in shapes.h.
struct SlicesPlan {
  SeparablePlan top, middle, bottom;
};

// The gradient of their maxima. A thread owns a segment of a column, and then one of a row.
struct SeparableScatterPlan {
  TileSize tile;
  int segment_rows, segment_columns;
  int threads;
  bool adds_in_double;
};

// A group of `rows` by `columns` threads shares each window, and `packs` groups lie side by side.
// A window that is too large for one block is split between `row_splits * column_splits`.
struct BlockReducePlan {
  Lanes lanes;
  int packs = 1, rows = 1, columns = 1;
  int row_splits = 1, column_splits = 1;

  int group_threads() const { return rows * columns; }
  int splits() const { return row_splits * column_splits; }
};

// Any geometry at a constant cost for each element, one axis at a time through scratch.
struct ScanPlan {
  int64_t buffer_bytes;  // of each half of the scratch
};

// Moving elements by offset or by index.
struct IndexingPlan {};

using KernelPlan = std::variant<DirectPlan, DisjointPlan, GlobalPlan, WholeImagesPlan, TwoByTwoPlan,
                                StripPlan, SeparablePlan, SlicesPlan, SeparableScatterPlan,
                                BlockReducePlan, ScanPlan, IndexingPlan>;

struct Plan {
  KernelPlan kernel;
  int64_t images_per_launch = 1;
  bool has_wide_indices = false;  // 64 bits
  int64_t scratch_bytes = 0;
};

inline constexpr int64_t kAnyScratch = INT64_MAX;

// A call's scratch is sized when it is lowered, and its shapes, addresses or card may turn out
// otherwise, so a plan makes do with what there is. Only unpooling and its transpose need some.
Plan make_plan(const Problem& problem, const Card& card, int64_t max_scratch_bytes);

// One line for people to read.
std::string to_string(const Plan& plan, const Problem& problem);

}  // namespace jaxpool::gpu
