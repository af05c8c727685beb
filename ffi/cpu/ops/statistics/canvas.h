// A box of positions in scratch, padding included. See statistic_kernels.h.
#pragma once

#include "cpu/ops/statistics/statistic_job.h"

namespace jaxpool::cpu {

// Some positions of a canvas, from its first: how many along each dimension, and how far apart.
struct Grid {
  Dims counts, steps;
};

// Besides a canvas's planes of values, and one of bytes that say what is valid.
struct Extras {
  int tap_planes = 0;
  int64_t spare_rows = 0, spare_elements = 0;  // that a kernel may touch past the end of a plane
};

class Canvas {
 public:
  // Takes the thread's scratch.
  Canvas(const StatisticJob& job, const Section& box, int planes, Extras extras = {});

  char* plane(int i) const { return values_ + i * plane_pitch * bytes_; }
  char* tap_plane(int i) const {
    return taps_ + i * plane_pitch * size_of(job_.problem.tap_dtype());
  }

  Grid whole() const { return {box.shape, pitches}; }
  // The first taps of that many windows.
  Grid windows(const Dims& counts) const;
  // Where a window's first tap lies.
  int64_t index_of_window(const Dims& window) const;

  // From the canvas's first position on, some positions of an array like `x`. Padding gets zeros.
  void load_elements(const void* array, char* to, const Section& positions) const;
  // The same, where padding and masked elements have all bits set.
  void load_marked(const void* array, char* to, const Section& positions) const;
  // The same for the mask. Returns null if all is valid.
  const uint8_t* load_validity(const Section& positions) const;
  // Some windows of an array like `y`, each to its first tap.
  void load_windows(const void* array, char* to, const Section& windows) const;
  // The same, with zeros everywhere else in the plane.
  void spread_windows(const void* array, int plane, const Section& windows) const;
  void clear(int plane) const;
  void store_windows(const char* from, void* array, const Section& windows,
                     bool are_taps = false) const;
  // `from` holds the gradients of `with_margins(tile)`, and is changed.
  void fold_and_store(char* from, void* array, const Section& tile) const;

  // Runs a kernel over a grid. Where gaps are short, it runs over them too.
  void sweep(SweepKernel kernel, Sweep sweep, Grid grid) const;
  // The same with an array that has these pitches for the other plane, if it `has_long_runs`.
  void sweep_into_array(SweepKernel kernel, Sweep sweep, Grid grid,
                        const Dims& array_pitches) const;
  bool has_long_runs(Grid grid, const Dims& array_pitches) const;

  // Whether elements lie at all these positions.
  bool is_real(const Section& positions) const {
    return real_part(positions).shape == positions.shape;
  }

  const Section box;
  Dims pitches;
  int64_t plane_pitch;

 private:
  void clear_padding(char* to, const Section& positions, int bytes, int value = 0) const;
  void copy_elements(TransferKernel kernel, Transfer arrays, const Section& positions,
                     int bytes) const;
  Section real_part(Section positions) const;

  const StatisticJob& job_;
  const int bytes_, lanes_;
  char *values_, *valid_, *taps_;
};

}  // namespace jaxpool::cpu
