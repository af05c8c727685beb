// Global pooling and large bins: a group of threads shares each window, and merges in a tree.
#pragma once

#include "cuda/kernels/direct.h"
#include "cuda/kernels/shared.h"

namespace jaxpool::gpu {

// A block is [groups, rows, columns, packs] threads. Packs are neighbouring channels and columns
// neighbouring pixels, so a warp reads contiguous memory in either layout.
//
// A Reader with more lanes than the Writer takes them along the window, and folds them at the end.
// Where blocks split a window, each leaves its Partial in `partials` for MergeSplits.
template <class Reader, class ReadLanes, class Writer, class WrittenLanes, class Index>
struct BlockReduce {
  using Partial = typename Writer::Partial;

  Reader reader;
  ReadLanes read_lanes;
  Writer writer;
  WrittenLanes written_lanes;
  Windows<Index> windows;
  Divider<int> packs, columns, rows, column_splits, row_splits;
  int items_per_block;
  Index items;
  Partial* partials;  // [splits, items], or null

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    int rest = block.index;
    const int column_split = column_splits.pop(rest), row_split = row_splits.pop(rest);
    const Index first_item = Index(rest) * items_per_block;
    char* memory = block.template shared<char>();
    const SharedArray<Partial> tree(memory, block.threads);  // [rows, columns, items]

    block.each_thread([&](int thread) {
      const int pack = packs.pop(thread), column = columns.pop(thread), row = rows.pop(thread);
      const int slot = thread * packs.value + pack;
      const Portion portion{row_split * rows.value + row, row_splits.value * rows.value,
                            column_split * columns.value + column,
                            column_splits.value * columns.value};
      const auto output = windows.out_position(least(first_item + slot, items - 1));
      tree.set((row * columns.value + column) * items_per_block + slot,
               folded(reduce_window(reader, read_lanes, windows, output, portion)));
    });
    JAXPOOL_UNROLL_BY(1)
    for (int half = block.threads / 2; half >= items_per_block; half /= 2) {
      block.each_thread([&](int thread) {
        if (thread >= half) return;
        Partial partial = tree[thread];
        writer.merge_unordered(partial, tree[thread + half]);
        tree.set(thread, partial);
      });
    }
    block.each_thread([&](int thread) {
      const Index item = first_item + thread;
      if (thread >= items_per_block || item >= items) return;
      if (partials) {
        partials[(row_split * column_splits.value + column_split) * items + item] = tree[thread];
      } else {
        write_window(writer, written_lanes, windows, item, tree[thread]);
      }
    });
  }

 private:
  JAXPOOL_DEVICE Partial folded(const typename Reader::Partial& partial) const {
    if constexpr (Reader::kLanes == Writer::kLanes) {
      return partial;
    } else {
      Partial all = writer.from_lane(partial, 0, Reader::kLanes);
      JAXPOOL_UNROLL
      for (int lane = 1; lane < Reader::kLanes; ++lane) {
        writer.merge_unordered(all, writer.from_lane(partial, lane, Reader::kLanes));
      }
      return all;
    }
  }
};

template <class Reducer, class Kind, class Index>
struct MergeSplits {
  Reducer reducer;
  Kind lanes;
  Windows<Index> windows;
  const typename Reducer::Partial* partials;
  int splits;
  Index items;

  JAXPOOL_DEVICE void operator()(Index item) const {
    using Partial = typename Reducer::Partial;
    constexpr int kBatch = lesser(kPlainTerms, kPartialBytesInFlight / sizeof(Partial));
    const Partial none = nothing(reducer, kNoWinner);
    Accumulator<Reducer> accumulator(none);
    JAXPOOL_UNROLL_BY(1)
    for (int first = 0; first < splits; first += kBatch) {
      Partial batch[kBatch];
      JAXPOOL_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        batch[k] = none;
        if (first + k < splits) batch[k] = partials[(first + k) * items + item];
      }
      JAXPOOL_UNROLL
      for (const Partial& partial : batch) reducer.merge_unordered(accumulator.recent, partial);
      accumulator.added(kBatch);
    }
    write_window(reducer, lanes, windows, item, accumulator.total());
  }
};

template <Op op, class T, class Index, class ReadLanes, class WrittenLanes, class Device>
void launch_block_reduce(Device& device, const Problem& problem, const BlockReducePlan& plan,
                         const ReadLanes& read_lanes, const WrittenLanes& written_lanes,
                         void* scratch) {
  using Reader = SharedReducerOf<op, T, ReadLanes::kCount, false>;
  using Writer = SharedReducerOf<op, T, WrittenLanes::kCount, false>;
  using Partial = typename Writer::Partial;
  const Windows<Index> windows(problem.geometry, problem.divisor_rule, ReadLanes::kChannels);
  const auto items = Index(in_packs(problem.geometry, ReadLanes::kKind, T::kDType).out_elements());
  const int groups = int(greater(1, kBlockThreads / (plan.packs * plan.group_threads())));
  const int items_per_block = groups * plan.packs, threads = items_per_block * plan.group_threads();
  auto* partials = static_cast<Partial*>(scratch);
  device.cooperate({ceil_div(items, items_per_block) * plan.splits(), threads,
                    SharedArray<Partial>::bytes(threads)},
                   BlockReduce<Reader, ReadLanes, Writer, WrittenLanes, Index>{
                       Reader(problem), read_lanes, Writer(problem), written_lanes, windows,
                       Divider<int>(plan.packs), Divider<int>(plan.columns),
                       Divider<int>(plan.rows), Divider<int>(plan.column_splits),
                       Divider<int>(plan.row_splits), items_per_block, items, partials});
  if (!partials) return;
  device.for_each(items,
                  MergeSplits<Writer, WrittenLanes, Index>{Writer(problem), written_lanes, windows,
                                                           partials, plan.splits(), items});
}

template <Op op, class T, class Device>
void launch(Device& device, const Problem& problem, const BlockReducePlan& plan,
            const Launch& context) {
  if constexpr (!kIsBackward<op>) {
    const ChannelLanes<1> one{};
    if (context.has_wide_indices) {
      return launch_block_reduce<op, T, int64_t>(device, problem, plan, one, one, context.scratch);
    }
    if constexpr (Tuned<T>) {
      if (plan.lanes == Lanes::kRow) {
        Problem vectors = with_constant_divisor(problem);
        vectors.geometry = rows_as_vectors(problem.geometry, kFullLanes<T>);
        const ChannelLanes<kFullLanes<T>> vector{};
        return launch_block_reduce<op, T, int>(device, vectors, plan, vector, one, context.scratch);
      }
      return visit_lanes<T>(plan.lanes, problem.geometry, [&](const auto& lanes) {
        launch_block_reduce<op, T, int>(device, problem, plan, lanes.x, lanes.y, context.scratch);
      });
    }
  }
  no_kernel();
}

}  // namespace jaxpool::gpu
