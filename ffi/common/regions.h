// One checked call on regions, with nothing of XLA in it.
//
// A *map* is one image of one level. The arrays are row-major:
//   x        [batch, images, planes, height, width, inner]   one for each level. `images` may be
//            left out if it is 1
//   y        [batch, boxes, planes, bins, bins, inner]
//   indices  like y: the number of a pixel in its image, or -1
//   shapes   [batch, boxes, 4] to align: top, left, height and width. Float, or double with doubles
//            [batch, boxes, bins + bins, 2] otherwise: each bin's first pixel and its stop, int32
//   maps     [batch, boxes]: `level * images + image`. With any other number, a box reads nothing
#pragma once

#include <tuple>

#include "common/call.h"
#include "common/region_axis.h"

namespace jaxpool {

inline constexpr int kMaxLevels = 8;

struct RegionProblem {
  struct Level {
    int size[2];
    void* data;

    JAXPOOL_HD constexpr int64_t pixels() const { return int64_t{size[0]} * size[1]; }
  };

  RegionOp op;
  DType dtype;
  int64_t batch, images, boxes, planes, inner;
  int out[2];
  int sampling_ratio;
  int level_count;
  Level levels[kMaxLevels];
  void* y;
  int32_t* indices;
  const void* shapes;
  const int32_t* maps;

  constexpr bool is_backward() const { return operation(op).direction == Direction::kBackward; }
  constexpr bool is_sampled() const { return algebra(op).sums(); }
  JAXPOOL_HD constexpr int64_t bins() const { return int64_t{out[0]} * out[1]; }
  constexpr int64_t y_elements() const { return batch * boxes * planes * bins() * inner; }
  constexpr int64_t result_elements() const {
    return is_backward() ? batch * images * planes * levels[0].pixels() * inner : y_elements();
  }

  // The rows (0) or the columns (1) of a box, which is numbered through the whole batch.
  template <class Axis>
  JAXPOOL_HD Axis axis(int64_t box, int which, int size) const {
    if constexpr (std::is_same_v<Axis, BinnedAxis>) {
      const int64_t first = box * (out[0] + out[1]) + which * out[0];
      return {static_cast<const int32_t*>(shapes) + 2 * first, out[which], size};
    } else {
      const auto* rectangle = static_cast<const typename Axis::Weight*>(shapes) + 4 * box;
      return {rectangle[which], rectangle[2 + which], sampling_ratio, out[which], size};
    }
  }
};

struct RegionFamily {
  struct Attributes {
    int64_t batch_rank;      // how many axes come before that of the images, or of the boxes
    int64_t first_axis;      // the height's
    int64_t sampling_ratio;  // 0 is adaptive
  };

  static constexpr auto& kOperations = kRegionOps;
  static constexpr std::tuple kAttributes = {
      Attribute{"batch_rank", &Attributes::batch_rank},
      Attribute{"first_axis", &Attributes::first_axis},
      Attribute{"sampling_ratio", &Attributes::sampling_ratio}};

  // Shapes, maps and indices are data, so kernels must bound them themselves.
  static RegionProblem describe(RegionOp op, const Attributes& attributes,
                                std::span<const Buffer> operands, std::span<const Buffer> results);
};

}  // namespace jaxpool
