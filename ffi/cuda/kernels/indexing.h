// Moving elements by offset or by index. Both are data, so every one is checked before use.
#pragma once

#include "cuda/kernels/reducers.h"
#include "cuda/kernels/windows.h"

namespace jaxpool::gpu {

// Copies the element that each offset names. An op with no values reports its pixel instead.
template <Op op, class Bits, class Index>
struct FollowOffsets {
  static_assert(!kIsBackward<op>);
  static constexpr bool kHasValues = operation(op).uses(Content::kValues);

  const Bits* source;
  Bits* result;
  Offsets offsets;
  Windows<Index> windows;

  JAXPOOL_DEVICE void operator()(Index item) const {
    const Position<Index> output = windows.out_position(item);
    uint32_t offset;
    offsets.visit<4>([&](const auto* typed) { offset = read_only(typed + item); });
    bool exists = sizeof(Index) == 8 || offset <= INT32_MAX;
    Index rest = exists ? offset : 0, at[kMaxAxes];
    JAXPOOL_UNROLL
    for (int dim = kMaxAxes - 1; dim >= 0; --dim) {
      const AxisMap<Index>& axis = windows.axes[dim];
      const auto taps = axis.taps(output.at[dim]);
      const Index digit = dim > 0 ? axis.radix.pop(rest) : rest;
      exists &= digit < taps.count;
      at[dim] = exists ? taps.first + digit * axis.dilation.value : 0;
    }
    if constexpr (!kHasValues) {
      result[item] = exists ? Bits(windows.in_pixel(0, at[0], at[1], at[2])) : Bits(-1);
    } else {
      const Index pixel = windows.in_pixel(output.image, at[0], at[1], at[2]);
      result[item] = exists ? read_only(source + pixel * windows.inner + output.channel) : 0;
    }
  }
};

// Where the index of an element of y points in x.
template <class Index>
struct Targets {
  struct Target {
    bool exists;
    Index index;
    uint32_t rank;  // of the element among its plane's, from 1
  };

  JAXPOOL_DEVICE Target operator[](Index item) const {
    const Index pixel = read_only(indices + item);
    const Index channel = inner.pop(item), rank = out_pixels.pop(item) + 1;
    if (pixel < 0 || pixel >= in_pixels) return {};
    return {true, (item * in_pixels + pixel) * inner.value + channel, uint32_t(rank)};
  }

  const int32_t* indices;
  Divider<Index> inner, out_pixels;
  Index in_pixels;
};

// Leaves, for each element of x, the rank of the last element of y that points at it.
template <class Index>
struct ClaimTargets {
  Targets<Index> targets;
  uint32_t* claims;

  JAXPOOL_DEVICE void operator()(Index item) const {
    const auto target = targets[item];
    if (target.exists) atomic_max(claims + target.index, target.rank);
  }
};

// Moves each element that has won its claim: from x to y, or going backward from y to x.
template <Op op, class Bits, class Index>
struct FollowClaims {
  static_assert(algebra(op).follows_indices());

  const Bits* source;
  Bits* result;
  Targets<Index> targets;
  const uint32_t* claims;

  JAXPOOL_DEVICE void operator()(Index item) const {
    const auto target = targets[item];
    const bool is_last = target.exists && read_only(claims + target.index) == target.rank;
    if constexpr (!kIsBackward<op>) {
      result[item] = is_last ? read_only(source + target.index) : 0;
    } else if (is_last) {
      result[target.index] = read_only(source + item);
    }
  }
};

template <Op op, class Bits, class Index, class Device>
void launch_indexing(Device& device, const Problem& problem, [[maybe_unused]] void* scratch) {
  const Geometry& geometry = problem.geometry;
  const auto* source = static_cast<const Bits*>(problem.source);
  auto* result = static_cast<Bits*>(problem.result);
  const auto items = Index(geometry.out_elements());
  if constexpr (algebra(op).follows_offsets()) {
    const Offsets offsets{problem.offsets, size_of(problem.offset_dtype)};
    device.for_each(items, FollowOffsets<op, Bits, Index>{
                               source, result, offsets, {geometry, Divisor::kConstant, 1}});
  } else {
    auto* claims = static_cast<uint32_t*>(scratch);  // one for each element of x
    const Targets<Index> targets{
        static_cast<const int32_t*>(problem.offsets), Divider<Index>(geometry.inner),
        Divider<Index>(geometry.out_pixels()), Index(geometry.in_pixels())};
    device.clear(claims, geometry.in_elements() * sizeof *claims);
    if (kIsBackward<op>) device.clear(result, geometry.in_elements() * sizeof *result);
    device.for_each(items, ClaimTargets<Index>{targets, claims});
    device.for_each(items, FollowClaims<op, Bits, Index>{source, result, targets, claims});
  }
}

}  // namespace jaxpool::gpu
