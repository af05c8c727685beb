// Large windows of stride 1, one axis at a time. A block takes a tile of the result, and what lies
// between the two passes stays in shared memory.
#pragma once

#include <optional>

#include "cuda/kernels/reducers.h"
#include "cuda/kernels/windows.h"

namespace jaxpool::gpu {

// How many neighbouring windows a thread reduces at once. Odd, so that threads meet different
// banks.
inline constexpr int kRun = 5;

// Reduces the kRun windows from `start` on. They share a core, which a scan extends backwards and
// another forwards: window + 2 * kRun merges, not window * kRun. `read(i, digit)` is element `i`.
// Offsets come out with this axis's digit, counted from each window's first element, times
// `weight`.
template <class Reducer, class Read>
JAXPOOL_DEVICE void slide(const Reducer& reducer, typename Reducer::Partial (&results)[kRun],
                          int start, int window, int size, int weight, Read read) {
  const int origin = most(start, 0);
  const auto offset_of = [&](int i) { return (most(i, 0) - origin) * weight; };
  const auto tap = [&](int i) {
    return is_within(i, size) ? read(i, offset_of(i)) : nothing(reducer, offset_of(i));
  };

  auto core = nothing(reducer, offset_of(start + kRun - 1));
  const int core_end = least(start + window, size);
  JAXPOOL_UNROLL_BY(4)
  for (int i = most(start + kRun - 1, 0); i < core_end; ++i) {
    reducer.merge(core, read(i, (i - origin) * weight));
  }
  results[kRun - 1] = core;
  JAXPOOL_UNROLL
  for (int m = kRun - 2; m >= 0; --m) {
    results[m] = tap(start + m);
    reducer.merge(results[m], results[m + 1]);
  }
  auto tail = tap(start + window);
  JAXPOOL_UNROLL
  for (int m = 1; m < kRun; ++m) {
    if (m > 1) reducer.merge(tail, tap(start + window + m - 1));
    reducer.merge(results[m], tail);
    results[m] = reducer.shifted(results[m], -offset_of(start + m));
  }
}

// Rows and columns are multiples of kRun.
struct TileSize {
  int rows, columns, packs;
};

struct Tile {
  int plane, row, column, pack;
};

// Blocks in the order [planes, rows, columns, packs].
struct Tiling {
  Tiling(TileSize size, int rows, int columns, int packs)
      : size(size),
        down(ceil_div(rows, size.rows)),
        across(ceil_div(columns, size.columns)),
        deep(ceil_div(packs, size.packs)),
        packs(size.packs) {}

  int64_t blocks(int64_t planes) const { return planes * down.value * across.value * deep.value; }

  JAXPOOL_DEVICE Tile tile(int block) const {
    const int pack = deep.pop(block) * size.packs, column = across.pop(block) * size.columns;
    const int row = down.pop(block) * size.rows;
    return {block, row, column, pack};
  }

  // Shares [rows, columns, this tile's packs] among the block's threads, then waits for them all.
  template <class Block, class Visit>
  JAXPOOL_DEVICE void for_each(const Block& block, int rows, const Divider<int>& columns,
                               Visit visit) const {
    block.each_thread([&](int thread) {
      JAXPOOL_UNROLL_BY(1)
      for (int item = thread; item < rows * columns.value * size.packs; item += block.threads) {
        int row = item;
        const int pack = packs.pop(row), column = columns.pop(row);
        visit(row, column, pack);
      }
    });
  }

  TileSize size;
  Divider<int> down, across, deep, packs;
};

// The largest tile of a [rows, columns, packs] result for which `bytes_of` fits in shared memory.
template <class BytesOf>
std::optional<TileSize> plan_tile(int rows, int columns, int packs, int lanes, bool is_flat,
                                  BytesOf bytes_of) {
  const auto even_part = [](int size, int limit, int unit) {
    return int(ceil_div(ceil_div(size, ceil_div(size, limit)), unit) * unit);
  };
  int most_packs = lesser(packs, lanes > 1 ? 4 : kWarp);
  int most_columns = is_flat ? greater(40, 320 / most_packs) : greater(20, 80 / most_packs);
  for (;;) {
    const TileSize size{even_part(rows, is_flat ? kRun : 40, kRun),
                        even_part(columns, most_columns, kRun), even_part(packs, most_packs, 1)};
    if (bytes_of(size) <= kMostSharedBytes) return size;
    if (most_packs > 1 && (most_packs * lanes > 16 || most_columns <= 2 * kRun)) {
      most_packs /= 2;
    } else if (most_columns > kRun) {
      most_columns = greater(kRun, most_columns / 2);
    } else {
      return std::nullopt;
    }
  }
}

inline int threads_for(int items) {
  return ceil_div(ceil_div(items, ceil_div(items, 256)), kWarp) * kWarp;
}

// Rows first, which keeps the tie rule. The transpose of a sum is a sum too, over mirrored windows,
// of cotangents that are divided first.
template <class Reducer, bool kTransposed>
struct SeparableReduce {
  using Partial = typename Reducer::Partial;
  using Real = typename Reducer::Real;
  static constexpr int N = Reducer::kLanes;

  Reducer reducer;
  Planes planes;       // from what is read to what is written
  Line height, width;  // as in the forward pass, for divisors
  Tiling tiling;
  Divider<int> runs, columns;  // in a tile's row
  int held_rows;

  static int64_t shared_bytes(const Planes& planes, TileSize size) {
    return held_rows_of(planes, size) * size.columns * size.packs * sizeof(Partial) +
           (kTransposed ? (size.columns + planes.width.window) * sizeof(Real) : 0);
  }
  static int64_t held_rows_of(const Planes& planes, TileSize size) {
    return lesser(planes.height.size, size.rows + planes.height.window - 1);
  }

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    const Tile tile = tiling.tile(block.index);
    const int top = tile.row - planes.height.pad, left = tile.column - planes.width.pad;
    const int first_row = most(top, 0);
    const int end_row = least(first_row + held_rows, planes.height.size);
    Partial* partials = block.template shared<Partial>();
    const auto held = [&](int row, int column, int pack) -> Partial& {
      return partials[((row - first_row) * columns.value + column) * tiling.size.packs + pack];
    };
    Real* weights = reinterpret_cast<Real*>(&held(first_row + held_rows, 0, 0));

    if constexpr (kTransposed) {
      block.each_thread([&](int thread) {
        for (int i = thread; i < columns.value + width.window; i += block.threads) {
          weights[i] = 1 / Real(width.divisor(left + i - width.pad));
        }
      });
    }

    tiling.for_each(block, end_row - first_row, runs, [&](int r, int run, int pack) {
      const int row = first_row + r, channel = (tile.pack + pack) * N;
      if (channel >= planes.inner) return;
      const auto* source = reducer.source + planes.in_index(tile.plane, row, 0) + channel;
      Partial results[kRun];
      slide(reducer, results, left + run * kRun, width.window, planes.width.size, 1,
            [&](int i, int offset) {
              const auto tap = reducer.lift(load<N>(source + i * planes.inner), uniform(offset));
              if constexpr (kTransposed) {
                return reducer.scaled(tap, weights[i - left]);
              } else {
                return tap;
              }
            });
      JAXPOOL_UNROLL
      for (int m = 0; m < kRun; ++m) {
        if constexpr (kTransposed) {
          const Real down = reducer.divisor * height.divisor(row - height.pad);
          results[m] = reducer.scaled(results[m], 1 / down);
        }
        held(row, run * kRun + m, pack) = results[m];
      }
    });

    tiling.for_each(block, tiling.size.rows / kRun, columns, [&](int run, int c, int pack) {
      const int row = tile.row + run * kRun, column = tile.column + c;
      const int channel = (tile.pack + pack) * N;
      if (channel >= planes.inner || column >= planes.width.out) return;
      Partial results[kRun];
      if (height.window == 1) {
        JAXPOOL_UNROLL
        for (int m = 0; m < kRun; ++m) results[m] = held(least(row + m, end_row - 1), c, pack);
      } else {
        slide(reducer, results, top + run * kRun, height.window, end_row,
              least(width.window, width.size),
              [&](int i, int offset) { return reducer.shifted(held(i, c, pack), offset); });
      }
      JAXPOOL_UNROLL
      for (int m = 0; m < kRun; ++m) {
        if (row + m >= planes.height.out) break;
        reducer.template write<2>(
            results[m], uniform(denominator(row + m, column)),
            StoreAt<int>{planes.out_index(tile.plane, row + m, column) + channel});
      }
    });
  }

 private:
  JAXPOOL_DEVICE auto denominator(int row, int column) const {
    if constexpr (kTransposed) {
      return Denominator<Real, false>::of(1);
    } else {
      return Denominator<Real>::of(reducer.divisor * height.divisor(row - height.pad) *
                                   width.divisor(column - width.pad));
    }
  }
};

// Windows in the same column that win in the same row have the same winner: the first best element
// of that row. So each column of windows first adds its cotangents up by row, and then an element
// looks through one row of those sums rather than through a whole square of windows. Offsets that
// no forward pass could give may go astray, but stay inside the tile.
template <class T>
struct SeparableScatter {
  using Wide = typename T::Wide;

  Operands<T> operands;
  Planes planes;
  Tiling tiling;
  Divider<int> held_columns, columns, radix;
  uint32_t offset_count;

  static int64_t held_columns_of(const Planes& planes, TileSize size) {
    return lesser(planes.width.out, size.columns + planes.width.window - 1);
  }
  static int64_t shared_bytes(const Planes& planes, TileSize size) {
    return size.rows * held_columns_of(planes, size) * size.packs *
           (sizeof(Wide) + sizeof(int16_t));
  }

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    const Line &height = planes.height, &width = planes.width;
    const Tile tile = tiling.tile(block.index);
    const int rows = least(tiling.size.rows, height.size - tile.row);
    const int first_window = first_holder(width, tile.column);
    const int row_pitch = held_columns.value * tiling.size.packs;
    Wide* sums = block.template shared<Wide>();
    auto* targets = reinterpret_cast<int16_t*>(sums + tiling.size.rows * row_pitch);

    tiling.for_each(block, 1, held_columns, [&](int, int held, int pack) {
      const int window = first_window + held, channel = tile.pack + pack;
      if (channel >= planes.inner || window >= width.out) return;
      const int cell = held * tiling.size.packs + pack;
      for (int r = 0; r < rows; ++r)
        sums[r * row_pitch + cell] = 0, targets[r * row_pitch + cell] = -1;
      const int end = end_holder(height, tile.row + rows - 1);
      operands.offsets.template visit<2>([&](const auto* offsets) {
        JAXPOOL_UNROLL_BY(4)
        for (int o = first_holder(height, tile.row); o < end; ++o) {
          const int index = planes.out_index(tile.plane, o, window) + channel;
          const Wide value = T::widen(read_only(operands.source + index));
          const uint32_t offset = read_only(offsets + index);
          int down = offset;
          const int across = radix.pop(down), r = most(o - height.pad, 0) + down - tile.row;
          if (offset < offset_count && is_within(r, rows)) {
            sums[r * row_pitch + cell] += value;
            targets[r * row_pitch + cell] = most(window - width.pad, 0) + across - tile.column;
          }
        }
      });
    });

    tiling.for_each(block, rows, columns, [&](int r, int c, int pack) {
      const int column = tile.column + c, channel = tile.pack + pack;
      if (channel >= planes.inner || column >= width.size) return;
      Wide total = 0;
      const int end = end_holder(width, column) - first_window;
      JAXPOOL_UNROLL_BY(4)
      for (int held = first_holder(width, column) - first_window; held < end; ++held) {
        const int cell = r * row_pitch + held * tiling.size.packs + pack;
        if (targets[cell] == c) total += sums[cell];
      }
      operands.result[planes.in_index(tile.plane, tile.row + r, column) + channel] =
          T::narrow(total);
    });
  }

 private:
  static JAXPOOL_DEVICE int first_holder(const Line& line, int i) {
    return most(i + line.pad - line.window + 1, 0);
  }
  static JAXPOOL_DEVICE int end_holder(const Line& line, int i) {
    return least(i + line.pad + 1, line.out);
  }
};

template <class T, class Device>
bool launch_separable_scatter(Device& device, const Problem& problem) {
  using Kernel = SeparableScatter<T>;
  const Planes planes(problem.geometry, problem.divisor_rule);
  const auto& [count, height, width, inner] = planes;
  const auto size = plan_tile(height.size, width.size, inner, 1, height.window == 1,
                              [&](TileSize size) { return Kernel::shared_bytes(planes, size); });
  if (!size) return false;
  const Tiling tiling(*size, height.size, width.size, inner);
  const int held = Kernel::held_columns_of(planes, *size);
  device.cooperate(
      {tiling.blocks(count), threads_for(greater(64, held * size->packs)),
       int(Kernel::shared_bytes(planes, *size))},
      Kernel{Operands<T>(problem), planes, tiling, Divider<int>(held), Divider<int>(size->columns),
             Divider<int>(problem.geometry.axes[2].radix()),
             uint32_t(problem.geometry.offset_count())});
  return true;
}

template <Op op, class T, int N, class Device>
bool launch_separable_reduce(Device& device, const Problem& problem) {
  using Reducer = ReducerOf<op == Op::kSpread ? Op::kSum : op, T, N>;
  using Kernel = SeparableReduce<Reducer, op == Op::kSpread>;
  const Planes forward(problem.geometry, problem.divisor_rule);
  Planes planes = forward;
  if (op == Op::kSpread) {
    for (Line* line : {&planes.height, &planes.width}) {
      std::swap(line->size, line->out);
      line->pad = line->window - 1 - line->pad;
    }
  }
  const auto& [count, height, width, inner] = planes;
  const auto size = plan_tile(height.out, width.out, inner / N, N, height.window == 1,
                              [&](TileSize size) { return Kernel::shared_bytes(planes, size); });
  if (!size) return false;
  const Tiling tiling(*size, height.out, width.out, inner / N);
  device.cooperate(
      {tiling.blocks(count), threads_for(size->rows / kRun * size->columns * size->packs),
       int(Kernel::shared_bytes(planes, *size))},
      Kernel{Reducer(problem), planes, forward.height, forward.width, tiling,
             Divider<int>(size->columns / kRun), Divider<int>(size->columns),
             int(Kernel::held_rows_of(planes, *size))});
  return true;
}

template <Op op, class T, class Device>
bool try_separable(Device& device, const Problem& problem) {
  const auto& [depth, height, width] = problem.geometry.axes;
  const auto slides = [](const Axis& axis) {
    return axis.stride == 1 && axis.window >= kRun && axis.out >= kRun;
  };
  if (!Planes::fits(problem.geometry) || !depth.is_identity() || !slides(width) ||
      !(slides(height) || height.is_identity()) ||
      (height.window + kRun) * (width.window + kRun) > UINT16_MAX) {
    return false;
  }
  if constexpr (op == Op::kScatter) {
    return launch_separable_scatter<T>(device, problem);
  } else {
    if constexpr (Tuned<T>) {
      if (has_channel_vectors(problem, kFullLanes<T>)) {
        return launch_separable_reduce<op, T, kFullLanes<T>>(device, problem);
      }
    }
    return launch_separable_reduce<op, T, 1>(device, problem);
  }
}

}  // namespace jaxpool::gpu
