// Order statistics of large windows. The pixels of one channel of a tile are sorted once, and from
// then on each is known by its rank. A window is a set of ranks, kept as bits. It slides by
// flipping those of the pixels that enter and leave, and the wanted rank is then a few bits from
// the last.
#pragma once

#include <bit>
#include <vector>

#include "cpu/ops/statistics/canvas.h"

namespace jaxpool::cpu {

class SlidingRanks {
 public:
  // Fills the canvas's planes of results and of taps, as the kernels of RankKernels do.
  void run(const StatisticJob& job, const Canvas& canvas, const uint8_t* valid,
           const Dims& windows);

 private:
  template <class Key>
  struct Pixel {
    Key key;
    uint32_t number;  // in row-major order
  };

  void lay_out(const StatisticJob& job, const Canvas& canvas);
  template <class T>
  void rank_pixels(const T* elements, const uint8_t* valid);
  template <class T>
  void slide(const StatisticJob& job, const Canvas& canvas, int64_t origin, const Dims& windows);

  // These hold for all tiles of one shape, and count pixels.
  Dims shape_{}, pitches_;
  std::vector<int64_t> places_;                      // of each pixel, in the canvas
  std::vector<uint32_t> taps_, leaving_, entering_;  // from the first tap of the window before
  std::vector<uint32_t> tap_at_;
  std::vector<std::array<uint32_t, 2>> wanted_;  // for each count and each rounding, the rank

  std::tuple<std::vector<Pixel<uint32_t>>, std::vector<Pixel<uint64_t>>> sorted_, unsorted_;
  // NaNs have the first ranks, and equal values are in the order of their pixels. All pixels that
  // are not valid have the rank `valid_count_`.
  std::vector<uint32_t> rank_of_, pixel_of_, first_equal_;
  uint32_t nan_count_, valid_count_;
  std::vector<uint64_t> bits_;
};

}  // namespace jaxpool::cpu
