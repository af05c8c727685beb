// What the jobs on regions ask of the vector code. Positions and pitches count elements.
#pragma once

#include <cstdint>

#include "common/ops.h"

namespace jaxpool::cpu {

// Kernels on regions keep this many vectors of channels in registers.
inline constexpr int kRegionVectors = 4;

// One row or one column that a bin reads.
struct RegionTap {
  int64_t at;
  int32_t index;  // its part of a pixel's number
  float weight;
  double exact_weight;  // for float64
};

// The bins of a box along one axis. Bin `i` has the taps from starts[i] up to starts[i + 1].
struct BinTaps {
  const RegionTap* taps;
  const int64_t* starts;
  int first, stop;  // the bins to visit
};

// One box, and some of its channels.
struct RegionOperands {
  void* x;  // going backward, sums to add to: double for float64, and otherwise float
  void* y;
  int32_t* indices;  // laid out as y is
  // Where the array that is read ends. Up to there, a vector may read past the last channel.
  const void* source_end;
  int64_t channels;
  int64_t x_vector_pitch, y_vector_pitch;  // from one vector of channels to the next
  int64_t y_row_pitch, y_column_pitch;
  BinTaps rows, columns;
};

using RegionKernel = void (*)(const RegionOperands&);

}  // namespace jaxpool::cpu
