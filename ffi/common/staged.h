// A call on windows with a mask or with padding modes. Kernels know neither, so the call is
// *staged*: pooled a slab at a time, from or into a copy that is padded and masked.
//
// After the operands of its plain op come, if there is a mask,
//   the mask     uint8, shaped like x, and 0 at the elements that are not there
//   per window   shaped like y. For kExtremumOffsets, the offset of each window's first valid
//                element. For kSum and kSpread, if given, each one's divisor, in the type of a sum
// Both may have size 1 along all the channels, and along the last axes of the batch.
//
// A sum of bytes is staged too, with no mask, so that they are widened in the cache.
#pragma once

#include "common/problem.h"

namespace jaxpool {

enum class PaddingMode : int64_t { kConstant, kWrap, kReflect, kSymmetric, kEdge };

struct StagedProblem {
  StagedOp op;
  Problem plain;  // the same call with no mask and constant padding; its geometry is not simplified
  DType source_dtype = plain.dtype;
  PaddingMode modes[kMaxAxes] = {};
  bool has_mask = false, has_per_window = false;
  const uint8_t* mask = nullptr;
  const void* per_window = nullptr;
  int64_t images_per_mask = 1;
  bool mask_has_channels = false;

  // How many real elements the mode adds before axis `a`.
  constexpr int64_t margin(int a) const {
    return modes[a] == PaddingMode::kConstant ? 0 : greater(plain.geometry.axes[a].pad_low, 0);
  }

  // The same windows, over the axis with its margins.
  constexpr Axis padded(int a) const {
    Axis axis = plain.geometry.axes[a];
    if (modes[a] == PaddingMode::kConstant) return axis;
    const int64_t low = margin(a), high = greater(axis.pad_high, 0);
    axis.size += low + high;
    axis.pad_low -= low;
    axis.pad_high -= high;
    return axis;
  }

  // The element that lies at a position of the padded axis.
  constexpr int64_t source(int a, int64_t position) const {
    const int64_t size = plain.geometry.axes[a].size, at = position - margin(a);
    if (at >= 0 && at < size) return at;
    if (modes[a] == PaddingMode::kEdge) return at < 0 ? 0 : size - 1;
    const int64_t length = modes[a] == PaddingMode::kReflect ? greater(size - 1, 1) : size;
    const int64_t turn = floor_div(at, length), rank = at - turn * length;
    return modes[a] == PaddingMode::kWrap || turn % 2 == 0 ? rank : size - 1 - rank;
  }
};

struct StagedFamily {
  struct Attributes : jaxpool::Attributes {
    std::span<const int64_t> modes;  // one for each pooled axis
  };

  static constexpr auto& kOperations = kStagedOps;
  static constexpr auto kAttributes =
      std::tuple_cat(WindowFamily::kAttributes, std::tuple{Attribute{"modes", &Attributes::modes}});

  static StagedProblem describe(StagedOp op, const Attributes& attributes,
                                std::span<const Buffer> operands, std::span<const Buffer> results);
};

}  // namespace jaxpool
