// Many images whose channels fill no vector, as in a channels-first array.
#pragma once

#include "cuda/kernels/direct.h"
#include "cuda/kernels/shared.h"

namespace jaxpool::gpu {

// Strided or global windows give each thread of a warp its own cache line. So a block copies a few
// whole images to shared memory, which has no lines, and pools them there.
template <class Reducer, int N>
struct WholeImagesForward {
  using Bits = typename Reducer::Bits;

  Reducer reducer;
  ImageLanes<N, Memory::kShared> x_lanes;
  ImageLanes<N> y_lanes;
  Windows<int> windows;
  int images, images_per_block;  // multiples of N, so that each block starts at a whole vector
  int x_elements, y_elements;    // of an image

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    const int first = least(block.index * images_per_block, images - images_per_block);
    uint4* copy = block.template shared<uint4>();
    block.each_thread([&](int thread) {
      const auto* vectors = reinterpret_cast<const uint4*>(reducer.source + first * x_elements);
      JAXPOOL_UNROLL_BY(4)
      for (int i = thread; i < images_per_block / N * x_elements; i += block.threads) {
        start_copy(copy + i, vectors + i);
      }
      finish_copies();
    });
    Reducer reader = reducer;
    reader.source = reinterpret_cast<const Bits*>(copy);
    each_item(block, images_per_block / N * y_elements, [&](int item) {
      const auto partial = reduce_window(reader, x_lanes, windows, windows.out_position(item));
      write_window(reducer, y_lanes, windows, first * y_elements + item, partial);
    });
  }
};

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const WholeImagesPlan& plan, const Launch&) {
  if constexpr (!kIsBackward<op> && Tuned<T>) {
    constexpr int N = kFullLanes<T>;
    using Reducer = ReducerOf<op, T, N>;
    const Geometry& geometry = problem.geometry;
    const int x = int(geometry.in_pixels() * geometry.inner), images = plan.images_per_block;
    const int y = int(geometry.out_pixels() * geometry.inner);
    device.cooperate(
        {ceil_div(geometry.outer, images), plan.threads, images * x * size_of(T::kDType)},
        WholeImagesForward<Reducer, N>{Reducer(problem),
                                       {images, images * x},
                                       {images, images * y},
                                       {geometry, problem.divisor_rule, 1},
                                       int(geometry.outer),
                                       images,
                                       x,
                                       y});
  } else {
    no_kernel();
  }
}

// The gradient where at most two by two windows hold an element. Finding them takes far longer than
// adding their shares, so a thread finds them once, for the same element of many images.
template <Op op, class T>
struct TwoByTwoBackward {
  Operands<T> operands;
  Windows<int> windows;
  int images;
  Divider<int> image_step;  // from one image of a thread to its next
  int x_step, y_step;       // the same in elements

  JAXPOOL_DEVICE void operator()(int item) const {
    const Position<int> input = windows.in_position(item);
    const AxisMap<int>&height = windows.axes[1], &width = windows.axes[2];
    const Span<int> rows = height.holders(input.at[1]), columns = width.holders(input.at[2]);
    Holder holders[4];
    JAXPOOL_UNROLL
    for (int k = 0; k < 4; ++k) {
      const int row = least(rows.first + k / 2, height.out.value - 1);
      const int column = least(columns.first + k % 2, width.out.value - 1);
      const uint32_t offset = height.digit(row, input.at[1]) * uint32_t(width.radix.value) +
                              width.digit(column, input.at[2]);
      holders[k] = {
          windows.out_pixel(input.image, 0, row, column) * windows.inner + input.channel,
          k / 2 < rows.count && k % 2 < columns.count ? offset : kNoWinner,
          1 / (operands.divisor * float(height.divisor(row)) * float(width.divisor(column)))};
    }
    if constexpr (kScatters<op>) {
      operands.offsets.template visit<2>([&](const auto* offsets) {
        walk(item, input.image, holders,
             [&](const Holder& holder, int y, float cotangent, float& total) {
               if (read_only(offsets + holder.index + y) == holder.offset) total += cotangent;
             });
      });
    } else {
      walk(item, input.image, holders,
           [&](const Holder& holder, int, float cotangent, float& total) {
             if (holder.offset != kNoWinner) total += cotangent * holder.reciprocal;
           });
    }
  }

 private:
  // One that does not exist repeats another's index, so that loads need no branch.
  struct Holder {
    int index;
    uint32_t offset;   // of the element in it, or kNoWinner if it does not exist
    float reciprocal;  // of its divisor
  };

  template <class Add>
  JAXPOOL_DEVICE void walk(int item, int image, const Holder (&holders)[4], Add add) const {
    const int count = image_step.ceil(images - image);
    JAXPOOL_UNROLL_BY(kMinImagesPerThread)
    for (int i = 0; i < count; ++i) {
      const int y = i * y_step;
      float total = 0;
      JAXPOOL_UNROLL
      for (const Holder& holder : holders) {
        add(holder, y, T::widen(read_only(operands.source + holder.index + y)), total);
      }
      (operands.result + item)[i * x_step] = T::narrow(total);
    }
  }
};

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const TwoByTwoPlan& plan, const Launch&) {
  if constexpr (kIsBackward<op> && Tuned<T>) {
    Geometry first = problem.geometry;
    first.outer = ceil_div(first.outer, plan.images_per_thread);
    device.for_each(int(first.in_elements()),
                    TwoByTwoBackward<op, T>{Operands<T>(problem),
                                            {first, problem.divisor_rule, 1},
                                            int(problem.geometry.outer),
                                            Divider<int>(first.outer),
                                            int(first.in_elements()),
                                            int(first.out_elements())});
  } else {
    no_kernel();
  }
}

}  // namespace jaxpool::gpu
