// Finds the elements that offsets name.
#pragma once

#include <vector>

#include "cpu/plan/tiling.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {

// Walks the windows of a tile in *spans*: contiguous runs over its last dimensions, for which it
// keeps tables of where each window starts.
class OffsetDecoder {
 public:
  // Positions are counted with `pitches`, from the corner of a box of `elements`.
  void plan(const Problem& problem, const Tile& tile, const Dims& pitches, uint32_t miss,
            uint32_t miss_spread) {
    if (tile.signature == signature_ && pitches == pitches_) return;
    signature_ = tile.signature, pitches_ = pitches;
    const Geometry& geometry = problem.geometry;
    const bool is_backward = problem.writes_input_shape();
    shape_ = is_backward ? tile.source_shape() : tile.result_shape();
    window_pitches_ = pitches_of(out_shape(geometry));
    image_pitch_ = uint32_t(pitches[0]);
    decoding_.first_axis = kMaxAxes - 1;
    for (int a = kMaxAxes - 1; a >= 0; --a) {
      const Axis& axis = geometry.axes[a];
      const auto& [results, sources, repeats, shift] = tile.bands[a];
      const Run windows = is_backward ? sources : results,
                elements = is_backward ? results : sources;
      firsts_[a].resize(windows.count);
      uint32_t* first = firsts_[a].data();
      AxisMap(axis, false).for_each(windows.first, windows.count, 1, [&](int64_t, Run taps) {
        *first++ = uint32_t(taps.count ? taps.first - elements.first : elements.count);
      });
      decoding_.axes[a] = {nullptr,
                           0,
                           uint32_t(axis.dilation),
                           uint32_t(axis.radix()),
                           uint32_t(elements.count),
                           uint32_t(pitches[a + 1])};
      if (axis.size != 1 || !axis.is_identity()) decoding_.first_axis = a;
    }
    decoding_.offset_count = uint32_t(geometry.offset_count());
    decoding_.offset_bytes = size_of(problem.offset_dtype);
    decoding_.miss = miss, decoding_.miss_spread = miss_spread;

    for (int t = 0; t <= kMaxAxes; ++t)
      std::fill_n(with_room(t, shape_[kChannel]), shape_[kChannel], 0);
    for (int64_t c = 0; c < shape_[kChannel]; ++c) tables_[0][c] = uint32_t(c * pitches[kChannel]);
    span_ = std::exchange(shape_[kChannel], 1);
    for (spanned_ = kChannel; spanned_ > 0 && span_ < kShortSpan; --spanned_) {
      if (window_pitches_[spanned_ - 1] != span_) break;
      widen_span(spanned_ - 1);
    }
  }

  // The next tile is planned afresh, whatever its signature.
  void forget() { signature_ = {}; }

  // Calls visit(at, positions, count), with `at` counted from the tile's first window. `corner` is
  // added to every position that is no miss.
  template <class Visit>
  void run(const InstructionSet& isa, const void* offsets, Visit visit, uint32_t corner = 0) const {
    alignas(64) uint32_t positions[kDecodedAtOnce + kMaxLanes];
    Decoding decoding = decoding_;
    for (Dims at{}; at[0] < shape_[0]; ++at[0]) {
      decoding.base = corner + uint32_t(at[0]) * image_pitch_;
      for (at[1] = 0; at[1] < shape_[1]; ++at[1]) {
        for (at[2] = 0; at[2] < shape_[2]; ++at[2]) {
          for (at[3] = 0; at[3] < shape_[3]; ++at[3]) {
            const int64_t start = index_of(at, window_pitches_);
            for (int64_t i = 0; i < span_; i += kDecodedAtOnce) {
              decoding.bases = &tables_[0][i];
              for (int a = 0; a < kMaxAxes; ++a) {
                decoding.axes[a].firsts = &tables_[a + 1][i];
                decoding.axes[a].first = a + 1 < spanned_ ? firsts_[a][at[a + 1]] : 0;
              }
              const int64_t count = lesser(kDecodedAtOnce, span_ - i);
              isa.decode_offsets(decoding, advanced(offsets, start + i, decoding.offset_bytes),
                                 positions, count);
              visit(start + i, positions, count);
            }
          }
        }
      }
    }
  }

 private:
  // Tables never shrink, as growing again would clear them.
  uint32_t* with_room(int table, int64_t entries) {
    tables_[table].resize(greater(std::ssize(tables_[table]), entries + kMaxLanes));
    return tables_[table].data();
  }

  // The table of `dim` gets its numbers. The others only repeat.
  void widen_span(int dim) {
    const int64_t count = std::exchange(shape_[dim], 1), span = span_, all = span * count;
    for (int t = 0; t <= kMaxAxes; ++t) {
      uint32_t* table = with_room(t, all);
      if (t > 0 && t <= decoding_.first_axis) continue;  // the decoding never reads it
      if (t != dim) {
        for (int64_t done = span; done < all; done *= 2) {
          std::copy_n(table, lesser(done, all - done), table + done);
        }
      } else if (dim == 0) {
        for (int64_t i = span; i < all; ++i) table[i] = table[i - span] + image_pitch_;
      } else if (span == 1) {
        std::ranges::copy(firsts_[dim - 1], table);
      } else {
        for (const uint32_t first : firsts_[dim - 1]) {
          // A few channels take one store, which spills onto the next pixel.
          span <= 4 ? std::fill_n(table, 4, first) : std::fill_n(table, span, first);
          table += span;
        }
      }
    }
    span_ = all;
  }

  Tile::Signature signature_;
  Decoding decoding_;
  Dims pitches_, shape_, window_pitches_;
  uint32_t image_pitch_;
  int64_t span_;
  int spanned_;  // the first dimension in a span
  std::vector<uint32_t> firsts_[kMaxAxes];
  std::vector<uint32_t> tables_[kMaxAxes + 1];  // the bases, and the firsts of each axis
};

}  // namespace jaxpool::cpu
