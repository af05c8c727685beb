// Large windows of stride 1, one axis at a time. A block copies the input of a tile to shared
// memory, pools its rows, and then pools the columns of that.
#pragma once

#include "cuda/kernels/lanes.h"
#include "cuda/kernels/reducers.h"
#include "cuda/kernels/tiling.h"

namespace jaxpool::gpu {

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
    if constexpr (Reducer::kIsIdempotent) {  // padding may as well repeat the nearest element
      const int nearest = least(most(i, 0), size - 1);
      return read(nearest, offset_of(nearest));
    } else {
      return is_within(i, size) ? read(i, 0) : nothing(reducer, 0);
    }
  };

  Accumulator<Reducer> core(tap(start + kRun - 1));
  accumulate(core, most(start + kRun, 0), least(start + window, size), 1,
             [&](int i) { return read(i, (i - origin) * weight); });
  results[kRun - 1] = core.total();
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

// Rows come first, which keeps the tie rule. With kTransposed, it spreads a sum's cotangents: it
// divides them first, and adds them up over mirrored windows.
template <class Reducer, class Kind, bool kTransposed>
struct SeparableReduce {
  using Values = typename Reducer::Values;
  using Partial = typename Reducer::Partial;
  using Real = typename Reducer::Real;

  Reducer reducer;
  Kind read_lanes, written_lanes;
  Planes planes;            // from what is read to what is written
  PlainAxis height, width;  // as in the forward pass, for divisors
  Tiling tiling;
  // Neighbouring threads pool different rows, so an odd number of pixels lies between two rows.
  Divider<int> input_columns, columns, held_rows;
  int held_pitch;  // in packs

  JAXPOOL_HD int input_size() const {
    return held_rows.value * input_columns.value * tiling.size.packs;
  }
  JAXPOOL_HD int held_size() const { return held_rows.value * held_pitch; }
  int shared_bytes() const {
    return SharedArray<Values>::bytes(input_size()) + SharedArray<Partial>::bytes(held_size()) +
           (kTransposed ? SharedArray<Real>::bytes(input_columns.value) : 0);
  }

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    char* memory = block.template shared<char>();
    const Work work{tiling.tile(block.index), *this, memory};
    copy_inputs(block, work);
    pool_rows(block, work);
    height.window == 1 ? write_rows(block, work) : pool_columns(block, work);
  }

 private:
  // How many packs a thread loads before it waits for the first.
  static constexpr int kBatch = kLoadsInFlight / Kind::kCount;

  // One block's tile, the real input that its windows reach, and its shared memory.
  struct Work : Tile {
    JAXPOOL_DEVICE Work(const Tile& tile, const SeparableReduce& kernel, char*& memory)
        : Tile(tile),
          top(tile.row - kernel.planes.height.pad),
          left(tile.column - kernel.planes.width.pad),
          first_row(most(top, 0)),
          first_column(most(left, 0)),
          end_row(least(first_row + kernel.held_rows.value, kernel.planes.height.size)),
          inputs(memory, kernel.input_size()),
          held(memory, kernel.held_size()),
          weights(memory, kTransposed ? kernel.input_columns.value : 0) {}

    int top, left, first_row, first_column, end_row;
    SharedArray<Values> inputs;  // [rows, input columns, packs]
    SharedArray<Partial> held;   // [rows, columns, packs]
    SharedArray<Real> weights;   // of the input columns
  };

  // Positions past the array's edge repeat the last one. No result comes from them.
  template <class Block>
  JAXPOOL_DEVICE void copy_inputs(const Block& block, const Work& work) const {
    const int count = (work.end_row - work.first_row) * input_columns.value * tiling.size.packs;
    const auto source_of = [&](int row) {
      const int pack = tiling.packs.pop(row), c = input_columns.pop(row);
      const int column = least(work.first_column + c, planes.width.size - 1);
      const int channel = least(channel_of(work, pack), planes.inner - Kind::kChannels);
      return reducer.source + (planes.in_index(work.plane, work.first_row + row, column) + channel);
    };
    block.each_thread([&](int thread) {
      if constexpr (Kind::kKind != Lanes::kImages && sizeof(Values) >= kMinCopyBytes) {
        JAXPOOL_UNROLL_BY(1)
        for (int item = thread; item < count; item += block.threads) {
          work.inputs.start_copy(item, source_of(item));
        }
        finish_copies();
      } else {
        JAXPOOL_UNROLL_BY(1)
        for (int first = thread; first < count; first += kBatch * block.threads) {
          Values values[kBatch];
          JAXPOOL_UNROLL
          for (int k = 0; k < kBatch; ++k) {
            values[k] = read_lanes.load(source_of(least(first + k * block.threads, count - 1)));
          }
          JAXPOOL_UNROLL
          for (int k = 0; k < kBatch; ++k) {
            if (first + k * block.threads < count)
              work.inputs.set(first + k * block.threads, values[k]);
          }
        }
      }
      if constexpr (kTransposed) {
        JAXPOOL_UNROLL_BY(1)
        for (int c = thread; c < input_columns.value; c += block.threads) {
          work.weights.set(c, 1 / Real(width.divisor(work.first_column + c - width.pad)));
        }
      }
    });
  }

  template <class Block>
  JAXPOOL_DEVICE void pool_rows(const Block& block, const Work& work) const {
    const int packs = tiling.size.packs;
    tiling.for_each(block, columns.value / kRun, held_rows, [&](int run, int r, int pack) {
      const auto inputs = work.inputs.line(r * input_columns.value * packs + pack, packs);
      const auto held = work.held.line(r * held_pitch + run * kRun * packs + pack, packs);
      if (work.first_row + r >= work.end_row || work.column + run * kRun >= planes.width.out)
        return;
      Partial results[kRun];
      slide(reducer, results, work.left + run * kRun, width.window, planes.width.size, 1,
            [&](int i, int offset) {
              const auto tap = reducer.lift(inputs[i - work.first_column], uniform(offset));
              if constexpr (kTransposed) {
                return reducer.scaled(tap, work.weights[i - work.first_column]);
              } else {
                return tap;
              }
            });
      JAXPOOL_UNROLL
      for (int m = 0; m < kRun; ++m) {
        if constexpr (kTransposed) {
          const Real down = reducer.divisor * height.divisor(work.first_row + r - height.pad);
          results[m] = reducer.scaled(results[m], 1 / down);
        }
        held.set(m, results[m]);
      }
    });
  }

  template <class Block>
  JAXPOOL_DEVICE void pool_columns(const Block& block, const Work& work) const {
    tiling.for_each(block, tiling.size.rows / kRun, columns, [&](int run, int c, int pack) {
      if (!has_result(work, c, pack) || work.row + run * kRun >= planes.height.out) return;
      const auto held = work.held.line(c * tiling.size.packs + pack, held_pitch);
      Partial results[kRun];
      slide(reducer, results, work.top + run * kRun, height.window, work.end_row,
            least(width.window, width.size),
            [&](int i, int offset) { return reducer.shifted(held[i - work.first_row], offset); });
      JAXPOOL_UNROLL
      for (int m = 0; m < kRun; ++m) {
        const int row = work.row + run * kRun + m;
        if (row >= planes.height.out) break;
        write(results[m], work, row, c, pack);
      }
    });
  }

  // With one pooled axis, the second pass only puts the results in the order of memory.
  template <class Block>
  JAXPOOL_DEVICE void write_rows(const Block& block, const Work& work) const {
    tiling.for_each(block, work.end_row - work.row, columns, [&](int r, int c, int pack) {
      if (!has_result(work, c, pack)) return;
      const Partial partial = work.held[r * held_pitch + c * tiling.size.packs + pack];
      write(partial, work, work.row + r, c, pack);
    });
  }

  static JAXPOOL_DEVICE int channel_of(const Tile& tile, int pack) {
    return (tile.pack + pack) * Kind::kChannels;
  }

  JAXPOOL_DEVICE bool has_result(const Tile& tile, int c, int pack) const {
    return channel_of(tile, pack) < planes.inner && tile.column + c < planes.width.out;
  }

  JAXPOOL_DEVICE void write(const Partial& partial, const Tile& tile, int row, int c,
                            int pack) const {
    const int column = tile.column + c;
    const int index = planes.out_index(tile.plane, row, column) + channel_of(tile, pack);
    reducer.template write<2>(partial, uniform(denominator(row, column)),
                              StoreAt<Kind, int>{written_lanes, index});
  }

  JAXPOOL_DEVICE auto denominator([[maybe_unused]] int row, [[maybe_unused]] int column) const {
    if constexpr (kTransposed) {
      return Denominator<Real, false>::of(1);
    } else {
      return Denominator<Real>::of(reducer.divisor * height.divisor(row - height.pad) *
                                   width.divisor(column - width.pad));
    }
  }
};

template <Op op, class T, class Kind, class Device>
void launch_separable(Device& device, const Problem& problem, const SeparablePlan& plan,
                      const LanesOfCall<Kind>& lanes) {
  using Reducer = ReducerOf<op, T, Kind::kCount>;
  constexpr bool kTransposed = kIsBackward<op>;
  PlaneShape forward(in_packs(problem.geometry, plan.lanes, T::kDType));
  forward.inner *= Kind::kChannels;
  const PlaneShape shape = kTransposed ? forward.transposed() : forward;
  const Divisor rule = problem.divisor_rule;
  const TileSize& tile = plan.tile;
  const SeparableReduce<Reducer, Kind, kTransposed> kernel{
      Reducer(problem),
      kTransposed ? lanes.y : lanes.x,
      kTransposed ? lanes.x : lanes.y,
      Planes(shape, rule),
      PlainAxis(forward.height, rule),
      PlainAxis(forward.width, rule),
      Tiling(tile, shape.height.out, shape.width.out, shape.inner / Kind::kChannels),
      Divider<int>(with_halo(tile.columns, shape.width, shape.width.size) | 1),
      Divider<int>(tile.columns),
      Divider<int>(with_halo(tile.rows, shape.height, shape.height.size)),
      (tile.columns | 1) * tile.packs};
  device.cooperate({kernel.tiling.blocks(shape.count), plan.threads, kernel.shared_bytes()},
                   kernel);
}

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const SlicesPlan& plan, const Launch&) {
  if constexpr (!kIsBackward<op> && Tuned<T>) {
    const Slices slices(problem);
    const Axis& width = problem.geometry.axes[2];
    const int64_t row = slices.rows * problem.geometry.inner;
    const LanesOfCall<ChannelLanes<1>> single(problem.geometry);
    const LanesOfCall<ImageLanes<kFullLanes<T>>> sliced({slices.rows, row * width.size},
                                                        {slices.rows, row * width.out});
    launch_separable<op, T>(device, slices.top, plan.top, single);
    launch_separable<op, T>(device, slices.middle, plan.middle, sliced);
    launch_separable<op, T>(device, slices.bottom, plan.bottom, single);
  } else {
    no_kernel();
  }
}

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const SeparablePlan& plan, const Launch&) {
  if constexpr (kScatters<op>) {
    no_kernel();
  } else {
    visit_lanes<T>(plan.lanes, problem.geometry, [&](const auto& lanes) {
      launch_separable<op, T>(device, problem, plan, lanes);
    });
  }
}

}  // namespace jaxpool::gpu
