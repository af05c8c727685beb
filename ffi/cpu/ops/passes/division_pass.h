// Divides each pixel of a tile by the divisor of its own window, from elements to partial sums or
// the other way round. Unlike a box, it lets the lanes of one vector have different divisors.
#pragma once

#include <vector>

#include "cpu/ops/passes/pass_spec.h"

namespace jaxpool::cpu {

class DivisionPass {
 public:
  void plan(const Kernels& kernels, const PassSpec& spec) {
    kernels_ = &kernels, spec_ = spec;
    for (int a = 0; a < kMaxAxes; ++a) {
      const int64_t copies = a == kLastAxis ? spec.shape[kChannel] : 1;
      divisors_[a].assign(spec.shape[a + 1] * copies + kMaxLanes, 1);
      int32_t* next = divisors_[a].data();
      const PassAxis& axis = spec.axes[a];
      axis.map->for_each(axis.first_result, spec.shape[a + 1], 1, [&](int64_t o, Run taps) {
        next = std::fill_n(next, copies, spec.divisor_of(a, o, taps.count));
      });
    }
  }

  void run(const Operands& operands) const {
    const auto divide = kernels_->conversions.divide[spec_.reads];
    const int source_bytes = kernels_->widths[spec_.reads].value;
    const int result_bytes = kernels_->widths[spec_.writes].value;
    const auto [images, depth, height, width, channels] = spec_.shape;
    const bool has_whole_rows = spec_.loop(3).step == IndexPair{channels, channels};
    const int64_t pixels_per_run = has_whole_rows ? width : 1, run = pixels_per_run * channels;
    for (Dims at{}; at[0] < images; ++at[0]) {
      for (at[1] = 0; at[1] < depth; ++at[1]) {
        for (at[2] = 0; at[2] < height; ++at[2]) {
          const double factor = spec_.divisor * divisors_[0][at[1]] * divisors_[1][at[2]];
          for (at[3] = 0; at[3] < width; at[3] += pixels_per_run) {
            operands.prefetcher->fetch(operands.prefetcher->pace * ceil_div(run, kElementsPerStep));
            divide(
                advanced(operands.source.values, index_of(at, spec_.source_pitches), source_bytes),
                advanced(operands.result.values, index_of(at, spec_.result_pitches), result_bytes),
                run, &divisors_[kLastAxis][at[3] * channels], factor);
          }
        }
      }
    }
  }

  int64_t scratch_bytes() const { return 0; }
  int64_t prefetch_steps() const { return volume(spec_.shape) / kElementsPerStep; }

 private:
  static constexpr int kElementsPerStep = 64;

  const Kernels* kernels_;
  PassSpec spec_;
  std::vector<int32_t> divisors_[kMaxAxes];  // along the last axis, repeated for each channel
};

}  // namespace jaxpool::cpu
