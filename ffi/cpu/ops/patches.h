// Boxes of an array with margins, cut into *patches* that a kernel can copy in plain loops.
#pragma once

#include "cpu/plan/layout.h"
#include "cpu/transform_kernels.h"

namespace jaxpool::cpu {

// Neighbouring positions along a dimension with margins, and the elements that lie there.
struct Stretch {
  int64_t position, count;
  int64_t element, step;  // the step is 1, -1 in a mirror, or 0 along an edge

  // Those of its positions that hold one of `elements`. The count may be negative.
  Stretch within(Run elements) const {
    const int64_t low = elements.first - element, high = low + elements.count - 1;
    if (step == 0) return {position, low <= 0 && high >= 0 ? count : 0, element, step};
    const int64_t first = greater(0, step > 0 ? low : -high);
    const int64_t last = lesser(count - 1, step > 0 ? high : -low);
    return {position + first, last - first + 1, element + first * step, step};
  }
};

// The longest stretch that starts at `position` and ends by `stop`. Returned through memory, it
// would wait for all that the last transfer stored.
[[gnu::always_inline]] inline Stretch stretch_at(const Margins& margins, int64_t size,
                                                 int64_t position, int64_t stop) {
  const int64_t at = position - margins.low, most = stop - position;
  if (at >= 0 && at < size) return {position, lesser(most, size - at), at, 1};
  if (margins.mode == PaddingMode::kEdge || size == 1) {
    return {position, at < 0 ? lesser(most, -at) : most, at < 0 ? 0 : size - 1, 0};
  }
  // Between two mirrors, the elements run forwards and backwards by turns.
  const int64_t length = size - (margins.mode == PaddingMode::kReflect);
  const int64_t turn = floor_div(at, length), rank = at - turn * length;
  const bool ascends = margins.mode == PaddingMode::kWrap || turn % 2 == 0;
  return {position, lesser(most, length - rank), ascends ? rank : size - 1 - rank,
          ascends ? 1 : -1};
}

// A stretch along each dimension.
using Patch = std::array<Stretch, kDims>;

// Calls visit(patch) for patches that cover a section. `next(dim, position, stop)` gives a stretch.
template <int kDim = 0, class Next, class Visit>
void for_each_patch(const Section& section, Patch& patch, const Next& next, const Visit& visit) {
  if constexpr (kDim == kDims) {
    visit(patch);
  } else {
    const int64_t stop = section.first[kDim] + section.shape[kDim];
    for (int64_t at = section.first[kDim]; at < stop; at += patch[kDim].count) {
      patch[kDim] = next(kDim, at, stop);
      for_each_patch<kDim + 1>(section, patch, next, visit);
    }
  }
}

// Joins the loops that are contiguous. A kernel takes the innermost three, and the rest are here.
inline void run_loops(TransferKernel kernel, Transfer transfer,
                      const Transfer::Loop (&along)[kDims]) {
  Transfer::Loop loops[kDims + 1] = {{1, {1, 1, 0}}};  // from the innermost, which is a run
  for (int dim = kChannel, last = 0; dim >= 0; --dim) {
    const auto [count, step] = along[dim];
    if (count == 1) continue;
    if (last == 0 && loops[0].count == 1 && step.entry == 1) loops[0].step.entry = 1;
    if (step == loops[last].step * loops[last].count) {
      loops[last].count *= count;
    } else {
      loops[++last] = along[dim];
    }
  }
  transfer.length = loops[0].count, transfer.shares_entry = loops[0].step.entry == 0;
  transfer.runs = loops[1], transfer.rows = loops[2];
  const Places first = transfer.first;
  for (int64_t i = 0; i < loops[5].count; ++i) {
    for (int64_t j = 0; j < loops[4].count; ++j) {
      for (int64_t k = 0; k < loops[3].count; ++k) {
        transfer.first = first + loops[5].step * i + loops[4].step * j + loops[3].step * k;
        kernel(transfer);
      }
    }
  }
}

// One of a call's arrays, with the margins around it and the entries that go with it.
struct PaddedArray {
  explicit PaddedArray(const Dims& shape = {}) : shape(shape), pitches(pitches_of(shape)) {}

  // Runs a kernel over a section. Each side is a buffer with these pitches, which starts at the
  // section's corner, or if they are null is laid out as the array.
  void run(TransferKernel kernel, Transfer transfer, const Section& section, const Dims* from,
           const Dims* to) const {
    const bool has_entries = transfer.entries != Entries::kNone || transfer.prologue;
    const int64_t sharing = has_entries ? images_per_entry : 1;
    const int64_t alike = greater(sharing, entry_period);
    const auto next = [&](int dim, int64_t at, int64_t stop) {
      if (dim == 0 && alike > 1) stop = lesser(stop, (at / alike + 1) * alike);
      return stretch_at(margins[dim], shape[dim], at, stop);
    };
    Patch patch;
    for_each_patch(section, patch, next, [&](const Patch& along) {
      Transfer::Loop loops[kDims];
      transfer.first = {};
      for (int dim = 0; dim < kDims; ++dim) {
        const auto [position, count, element, step] = along[dim];
        const int64_t rank = position - section.first[dim];
        const int64_t entry_pitch = has_entries ? entry_pitches[dim] : 0;
        const bool is_shared = dim == 0 && sharing > 1;
        const int64_t entry = is_shared                  ? element / sharing
                              : dim == 0 && entry_period ? element % entry_period
                                                         : element;
        transfer.first =
            transfer.first + Places{from ? rank * (*from)[dim] : element * pitches[dim],
                                    to ? rank * (*to)[dim] : element * pitches[dim],
                                    entry * entry_pitch};
        loops[dim] = {count,
                      {from ? (*from)[dim] : step * pitches[dim],
                       to ? (*to)[dim] : step * pitches[dim], is_shared ? 0 : step * entry_pitch}};
      }
      run_loops(kernel, transfer, loops);
    });
  }

  Dims shape, pitches, entry_pitches = {};
  Margins margins[kDims];
  int64_t images_per_entry = 1;
  int64_t entry_period = 0;  // in images, if the entries repeat
};

// One term after another, since those along an edge all go to one place.
template <class Number>
void add(const Transfer& transfer) {
  for (int64_t row = 0; row < transfer.rows.count; ++row) {
    for (int64_t run = 0; run < transfer.runs.count; ++run) {
      const Places at = transfer.first + transfer.rows.step * row + transfer.runs.step * run;
      const Number* __restrict from = static_cast<const Number*>(transfer.from) + at.from;
      Number* __restrict to = static_cast<Number*>(transfer.to) + at.to;
      for (int64_t i = 0, length = transfer.length; i < length; ++i) to[i] += from[i];
    }
  }
}

}  // namespace jaxpool::cpu
