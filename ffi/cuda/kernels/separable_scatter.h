// The gradient of maxima over large windows of stride 1, at a constant cost for each element.
//
// As a window slides along a line, its winner never moves backwards. So the windows that share a
// winner are neighbours, and a thread that walks the line adds them up in a register. It does so
// down the columns first: windows of one column that win in the same row have the same winner.
// Then it does the same to those sums, along the rows.
//
// Offsets that no forward pass could give may go astray, but a thread writes only what it owns.
#pragma once

#include "cuda/kernels/reducers.h"
#include "cuda/kernels/tiling.h"

namespace jaxpool::gpu {

template <class T, class Total>
struct SeparableScatter {
  using Bits = typename T::Bits;
  using Wide = typename T::Wide;

  // What one column of windows gives to one row, and where in the row: its column, counted from
  // a window's width before the tile. All zero is nothing.
  struct Entry {
    Wide sum;
    int place;
  };

  Operands<T> operands;
  Planes planes;
  Tiling tiling;
  Divider<int> held_columns, rows, columns, segments_down, segments_across;
  int segment_rows, segment_columns;
  int entry_pitch, total_pitch;  // odd numbers of pixels, so that rows start in different banks
  uint32_t offset_count, negated_radix;
  uint32_t radix_reciprocal;  // times 2^32, which is exact enough for offsets of 16 bits

  JAXPOOL_HD int all_rows() const { return tiling.size.planes * rows.value; }
  JAXPOOL_HD int shared_bytes() const {
    return SharedArray<Entry>::bytes(all_rows() * entry_pitch) +
           SharedArray<Bits>::bytes(all_rows() * total_pitch);
  }

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    const Tile tile = tiling.tile(block.index);
    char* memory = block.template shared<char>();
    const SharedArray<Entry> entries(memory, all_rows() * entry_pitch);
    const SharedArray<Bits> totals(memory, all_rows() * total_pitch);
    const int plane_count = least(tiling.size.planes, planes.count - tile.plane);

    block.each_thread([&](int thread) {
      JAXPOOL_UNROLL_BY(4)
      for (int i = thread; i < shared_bytes() / kVectorBytes; i += block.threads) {
        block.template shared<uint4>()[i] = uint4{};
      }
    });
    tiling.for_each(block, plane_count * segments_down.value, held_columns,
                    [&](int plane, int held, int pack) {
                      const int segment = segments_down.pop(plane);
                      add_down(tile, plane, segment, held, pack, entries);
                    });
    tiling.for_each(block, plane_count * segments_across.value, rows,
                    [&](int plane, int r, int pack) {
                      const int segment = segments_across.pop(plane);
                      add_across(tile, plane * rows.value + r, segment, pack, entries, totals);
                    });
    tiling.for_each(block, plane_count * segments_down.value, columns,
                    [&](int plane, int c, int pack) {
                      const int segment = segments_down.pop(plane);
                      write(tile, plane, segment, c, pack, totals);
                    });
  }

 private:
  // The sum of the latest terms that have the same target. A term with no target is 0.
  struct Streak {
    JAXPOOL_DEVICE Wide add(bool has_target, int next_target, Wide term) {
      if (has_target && next_target != target) {
        total = 0;
        target = next_target;
      }
      return Wide(total += term);
    }

    Total total = 0;
    int target = -1;
  };

  static JAXPOOL_DEVICE int first_holder(const PlainAxis& axis, int i) {
    return most(i + axis.pad - axis.window + 1, 0);
  }
  static JAXPOOL_DEVICE int end_holder(const PlainAxis& axis, int i) {
    return least(i + axis.pad + 1, axis.out);
  }

  // The rows of the array that a segment owns.
  JAXPOOL_DEVICE Span<int> rows_of(const Tile& tile, int segment) const {
    const int first = tile.row + segment * segment_rows;
    return {first, least(segment_rows, least(tile.row + rows.value, planes.height.size) - first)};
  }

  JAXPOOL_DEVICE void add_down(const Tile& tile, int plane, int segment, int held, int pack,
                               const SharedArray<Entry>& entries) const {
    const PlainAxis &height = planes.height, &width = planes.width;
    const int window = first_holder(width, tile.column) + held, channel = tile.pack + pack;
    const Span<int> owned = rows_of(tile, segment);
    if (channel >= planes.inner || window >= width.out || owned.count <= 0) return;
    const int packs = tiling.size.packs;
    const auto column = entries.line(
        (plane * rows.value + owned.first - tile.row) * entry_pitch + held * packs + pack,
        entry_pitch);
    const uint32_t first_place = most(window - width.pad, 0) - tile.column + width.window;
    const int first = first_holder(height, owned.first);
    const int end = end_holder(height, owned.first + owned.count - 1);
    const int top = first - height.pad - owned.first;
    operands.offsets.template visit<2>([&](const auto* offsets) {
      const int pitch = width.out * planes.inner;
      const int index = planes.out_index(tile.plane + plane, first, window) + channel;
      const Bits* cotangents = operands.source + index;
      const auto* winners = offsets + index;
      Streak streak;
      JAXPOOL_UNROLL_BY(1)
      for (int start = 0; start < end - first; start += kCotangentsInFlight) {
        Bits values[kCotangentsInFlight];
        uint32_t found[kCotangentsInFlight];
        JAXPOOL_UNROLL
        for (int j = 0, k = start; j < kCotangentsInFlight; ++j, ++k) {
          values[j] = k < end - first ? read_only(cotangents + k * pitch) : 0;
          found[j] = k < end - first ? read_only(winners + k * pitch) : UINT16_MAX;
        }
        JAXPOOL_UNROLL
        for (int j = 0, k = start; j < kCotangentsInFlight; ++j, ++k) {
          const uint32_t offset = found[j], down = multiply_high(offset, radix_reciprocal);
          const int r = most(k + top, -owned.first) + int(down);
          const bool is_owned = (offset < offset_count) & is_within(r, owned.count);
          const Entry entry{streak.add(is_owned, r, is_owned ? T::widen(values[j]) : 0),
                            int(first_place + offset + down * negated_radix)};
          if (is_owned) column.set(r, entry);
        }
      }
    });
  }

  JAXPOOL_DEVICE void add_across(const Tile& tile, int row, int segment, int pack,
                                 const SharedArray<Entry>& entries,
                                 const SharedArray<Bits>& totals) const {
    const PlainAxis& width = planes.width;
    const int packs = tiling.size.packs, first = tile.column + segment * segment_columns;
    const int count =
        least(segment_columns, least(tile.column + columns.value, width.size) - first);
    if (count <= 0) return;
    const int held = first_holder(width, first) - first_holder(width, tile.column);
    const int holders = end_holder(width, first + count - 1) - first_holder(width, first);
    const auto line = entries.line(row * entry_pitch + held * packs + pack, packs);
    const auto owned =
        totals.line(row * total_pitch + segment * segment_columns * packs + pack, packs);
    const int first_place = segment * segment_columns + width.window;
    Streak streak;
    JAXPOOL_UNROLL_BY(4)
    for (int k = 0; k < holders; ++k) {
      const Entry entry = line[k];
      const Bits total = T::narrow(streak.add(entry.place != 0, entry.place, entry.sum));
      const int place = entry.place - first_place;
      if (is_within(place, count)) owned.set(place, total);
    }
  }

  JAXPOOL_DEVICE void write(const Tile& tile, int plane, int segment, int c, int pack,
                            const SharedArray<Bits>& totals) const {
    const int column = tile.column + c, channel = tile.pack + pack;
    const Span<int> owned = rows_of(tile, segment);
    if (channel >= planes.inner || column >= planes.width.size || owned.count <= 0) return;
    const auto line = totals.line(
        (plane * rows.value + owned.first - tile.row) * total_pitch + c * tiling.size.packs + pack,
        total_pitch);
    const int pitch = planes.width.size * planes.inner;
    Bits* result =
        operands.result + (planes.in_index(tile.plane + plane, owned.first, column) + channel);
    JAXPOOL_UNROLL_BY(4)
    for (int r = 0; r < owned.count; ++r) result[r * pitch] = line[r];
  }
};

template <class T, class Total, class Device>
void launch_separable_scatter(Device& device, const Problem& problem,
                              const SeparableScatterPlan& plan) {
  const PlaneShape shape(problem.geometry);
  const TileSize& tile = plan.tile;
  const int held_columns = int(with_halo(tile.columns, shape.width, shape.width.out));
  const SeparableScatter<T, Total> kernel{
      Operands<T>(problem),
      Planes(shape, problem.divisor_rule),
      Tiling(tile, shape.height.size, shape.width.size, shape.inner),
      Divider<int>(held_columns),
      Divider<int>(tile.rows),
      Divider<int>(tile.columns),
      Divider<int>(ceil_div(tile.rows, plan.segment_rows)),
      Divider<int>(ceil_div(tile.columns, plan.segment_columns)),
      plan.segment_rows,
      plan.segment_columns,
      (held_columns | 1) * tile.packs,
      (tile.columns | 1) * tile.packs,
      uint32_t(problem.geometry.offset_count()),
      uint32_t(-shape.width.radix()),
      uint32_t(ceil_div(int64_t{1} << 32, shape.width.radix()))};
  device.cooperate({kernel.tiling.blocks(shape.count), plan.threads, kernel.shared_bytes()},
                   kernel);
}

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const SeparableScatterPlan& plan,
            const Launch&) {
  if constexpr (kScatters<op>) {
    if constexpr (T::kDType == DType::kF32) {
      if (plan.adds_in_double) return launch_separable_scatter<T, double>(device, problem, plan);
    }
    launch_separable_scatter<T, typename T::Wide>(device, problem, plan);
  } else {
    no_kernel();
  }
}

}  // namespace jaxpool::gpu
