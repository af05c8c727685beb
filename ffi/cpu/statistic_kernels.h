// What the jobs of window statistics ask of the vector code. Positions and pitches count elements.
//
// These kernels see only a *canvas*: planes of scratch that all have one layout. A window's result
// goes to the position of its first tap. So a tap is a load from further on, and no kernel knows of
// axes, strides or edges.
#pragma once

#include <cstdint>
#include <span>

#include "common/dtype.h"
#include "cpu/plan/networks.h"
#include "cpu/transform_kernels.h"

namespace jaxpool::cpu {

// One tap, or one shorter window.
struct Term {
  int64_t at;
  uint64_t weight;  // the bits of a number in the canvas's type
};

// How the windows of a sweep are sorted, and which of their elements are kept.
struct Sorting {
  std::span<const Exchange> exchanges;  // in place
  const uint8_t* taps;                  // the number of each term's tap
  struct Rank {
    int wire;
    uint8_t least_count;  // a window with that many elements selects this rank, or a later one
  };
  std::span<const Rank> ranks[2];  // for each rounding, from rank 0 up to that of a full window
};

// Evenly spaced runs of positions. A kernel rounds each run up to whole vectors.
struct Sweep {
  void* planes;                    // the first position, in the first plane
  const uint8_t* valid = nullptr;  // the same position among bytes, or null if all are valid
  uint8_t* taps = nullptr;         // and among the planes of taps
  int64_t plane_pitch = 0, runs = 1, run_pitch = 0, length = 0;

  std::span<const Term> terms = {};
  void* other_planes = nullptr;  // for results, or of further operands
  double ddof = 0, min_count = 0;
  bool takes_root = false;
  const Sorting* sorting = nullptr;
  int64_t other_row_pitch = 0;  // for a kernel that writes several rows
};

using SweepKernel = void (*)(const Sweep&);

// Equal windows along one axis, from the planes of `sources` to those of `results`. These may be
// the same if the step is a whole number of vectors.
struct Roll {
  void *sources, *results;
  int64_t plane_pitch;
  int64_t length;        // of the results, which the kernel rounds up to whole vectors
  int64_t window, step;  // its taps lie at least a vector apart
  int result_count;
  double ddof, min_count;
  bool takes_root;
  void* suffixes;  // room for a state for each tap
};

using RollKernel = void (*)(const Roll&);

// The planes of each state. All zeros stand for no elements.
enum MomentPlane { kWeight, kAnchor, kShift, kSquares, kMomentPlanes };
enum SharePlane { kHeft, kTotal = kAnchor + 1, kExcess };

// Those that merge write to the other planes. Those that finish write to the last plane.
struct FoldKernels {
  SweepKernel add;  // one plane
  SweepKernel begin_moments, merge_moments, finish_variance;
  SweepKernel begin_shares, merge_shares, finish_comoment, finish_deviations;
  // For the next three, what is not valid has all bits set. The entries are a mask, or null.
  TransferKernel load_marked;
  RollKernel roll_means, roll_moments, roll_deviations;
};

// The elements are in the first plane, and each rounding has one of the next for its results.
struct RankKernels {
  SweepKernel sort, find_taps;
  SweepKernel find_plain_taps;  // where all is valid, and nothing is NaN
  // The medians of whole 3x3 and 5x5 windows with no NaN, if the type has them. A run is the first
  // of `median_rows` rows. They write to the other plane.
  SweepKernel medians[2];
  bool (*has_nan)(const void* elements, int64_t count);  // null for integers
};

struct StatisticKernels {
  const FoldKernels& (*folds)(DType);  // of int32 there is only `add`
  const RankKernels& (*ranks)(DType);
};

}  // namespace jaxpool::cpu
