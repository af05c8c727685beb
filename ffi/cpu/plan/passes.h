// The passes that a tile can take, and the buffers that each needs. The cost model and the pipeline
// both size them here, so a plan's scratch is what its run takes.
#pragma once

#include <vector>

#include "cpu/plan/axis_map.h"
#include "cpu/plan/layout.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {

// What the lanes of a vector hold.
enum class Vectorization {
  kChannels,  // neighbouring channels, read in place
  kPieces,    // one channel of several pieces: the whole tile is transposed into scratch and back
  kRows,      // neighbouring elements of a row, which spans the last pooled axis and the channels
};

enum class Method {
  kDirect,          // tap by tap, in boxes of alike windows, along one axis or all
  kTable,           // tap by tap, from a table of windows that may all differ
  kScan,            // the same table, with overlapping windows sharing their work
  kGatherGradient,  // each element looks at the offsets of the windows that hold it
  kDoubling,        // along a row at a stride of 1: long windows from shifted copies of short ones
  kDivide,          // no pooling, but a divisor for each pixel
};

// One trip over a tile, which pools the axes from `first_axis` to `last_axis`.
struct Pass {
  Method method = Method::kDirect;
  int first_axis = 0, last_axis = -1;
  bool transposes_rows = false;  // so that each lane holds a row
  bool permutes_lanes = false;   // so that they hold neighbouring results of a row, read in place
  bool slides = false;  // along one axis, neighbouring windows merge the taps that they share once
  bool divides = false;

  bool pools(int axis) const { return axis >= first_axis && axis <= last_axis; }
  bool uses_table() const { return method == Method::kTable || method == Method::kScan; }
  // Whether it has only a few channels to put in its lanes.
  bool is_narrow(Vectorization vectorization) const {
    return vectorization == Vectorization::kRows && pools(kMaxAxes - 1) && uses_table() &&
           !transposes_rows;
  }
};

inline constexpr int kLastAxis = kMaxAxes - 1;

// Whether taps may be merged in any order. Otherwise the first of a tie must win: offsets show
// which one did, and so does the sign of a zero.
inline bool is_order_free(const Problem& problem) {
  const Algebra algebra = problem.algebra();
  return algebra.sums() || (algebra.compares_only() && !is_float(problem.dtype));
}

// Whether a narrow table lists only the first of each run of equal results, and copies it.
inline bool repeats_results(const AxisMap& map, int64_t results) {
  return double(map.distinct(results)) * kRepeatCycles < double(results) * kNarrowWindowCycles;
}

// The pitches of partial results between two passes. Runs are whole vectors, and an odd number if
// many, which keeps taps out of each other's cache sets.
inline Dims partial_pitches(const Dims& shape, Vectorization vectorization, int lanes) {
  const auto padded = [=](int64_t run) {
    const int64_t vectors = ceil_div(run, lanes);
    return run < lanes ? run : (vectors >= 4 * kUnroll ? vectors | 1 : vectors) * lanes;
  };
  const auto [images, depth, height, width, channels] = shape;
  const bool by_rows = vectorization == Vectorization::kRows;
  const int64_t pixel = by_rows ? channels : padded(channels);
  const int64_t row = by_rows ? padded(width * channels) : width * pixel;
  return {depth * height * row, height * row, row, pixel, 1};
}

// One plane of such partial results. A narrow pass reads a vector past the end.
inline int64_t plane_bytes(const Dims& shape, Vectorization vectorization, LaneLayout layout) {
  const int64_t elements = shape[0] * partial_pitches(shape, vectorization, layout.lanes)[0];
  return round_up((elements + layout.lanes) * layout.partial_bytes, kCacheLine);
}

// The most windows in one block of a scan that makes `results`, and the scratch that they take.
inline int64_t max_block(Method method, const AxisMap& map, int64_t results) {
  const int64_t overlapping =
      map.is_backward ? 2 * map.axis.window
                      : ceil_div(map.axis.window,
                                 map.axis.stride / std::gcd(map.axis.stride, map.axis.dilation));
  return method == Method::kScan ? lesser(results, overlapping) : 1;
}
inline int64_t suffix_bytes(int64_t block, bool is_narrow, LaneLayout layout) {
  const int vectors = is_narrow ? 1 : kUnroll;
  return round_up(block * vectors * layout.lanes * layout.partial_bytes * layout.planes,
                  kCacheLine);
}

inline int64_t row_count(const Dims& shape) { return shape[0] * shape[1] * shape[2]; }

// How many vectors of rows are transposed at once: enough to unroll a scan and to be worth a call.
inline int64_t transposed_batch(Method method, const Dims& sources, const Dims& results,
                                int lanes) {
  const int64_t channels = sources[kChannel], length = (sources[3] + results[3]) * channels;
  const int64_t wanted = greater(method == Method::kDirect ? 1 : ceil_div(kUnroll, channels),
                                 kTransposedBatchVectors / greater(1, length));
  const int64_t vectors = greater(1, ceil_div(row_count(results), lanes));  // an axis may be empty
  return method == Method::kDirect ? ceil_div(vectors, ceil_div(vectors, wanted))
                                   : lesser(vectors, wanted);
}

// How many pixels of a row make one permuted group, or 0 if even one has its taps too far apart.
inline int64_t permuted_pixels(const AxisMap& map, int64_t channels, int lanes) {
  const int64_t reach = map.is_backward ? lanes : 2 * lanes;
  int64_t pixels = 0;
  while ((pixels + 1) * channels <= lanes && map.span(pixels + 1) * channels <= reach) ++pixels;
  return pixels;
}

// A window of `window` taps, as `copies` of the window of the level before. Those of a maximum may
// overlap. Those of a sum may not, so single taps make up the rest.
struct DoublingLevel {
  int64_t window, copies;
};
// From the shortest window, which is made of single taps, to the whole.
std::vector<DoublingLevel> doubling_levels(int64_t window, bool adds);

// Rows are copied with their padding, a batch at a time, and each level is one run over the batch.
struct DoublingBuffer {
  DoublingBuffer() = default;
  DoublingBuffer(const AxisMap& map, const Dims& results, LaneLayout layout)
      : pitch(round_up((results[3] + map.axis.extent() - 1) * results[kChannel], layout.lanes)),
        rows(std::clamp<int64_t>(kDoublingBatchBytes / (pitch * layout.partial_bytes), 1,
                                 greater(1, row_count(results)))),
        bytes(round_up((rows * pitch + (kUnroll + 1) * layout.lanes) * layout.partial_bytes,
                       kCacheLine)) {}

  int64_t pitch = 0, rows = 0, bytes = 0;
};

}  // namespace jaxpool::cpu
