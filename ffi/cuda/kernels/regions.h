// Regions. Going forward a thread owns a bin, and going backward a pixel, which takes its share of
// each box in turn. So there are no atomics, and no scratch.
#pragma once

#include "cuda/dispatch.h"
#include "cuda/kernels/division.h"
#include "cuda/kernels/pack.h"
#include "cuda/plan/regions.h"

namespace jaxpool::gpu {

template <RegionOp op, class T>
using RegionAxisOf =
    std::conditional_t<algebra(op).sums(), SampledAxis<typename T::Wide>, BinnedAxis>;

// One thread's channels: packs of N, between which lie those of its neighbours.
template <class T, int N>
class RegionChannels {
 public:
  using Bits = typename T::Bits;
  static constexpr int kLanes = region_lanes(T::kDType, N > 1), kPacks = kLanes / N;

  // Where the first of them is at each place, a pixel or a bin, of one image or box.
  struct Array {
    int64_t first, place_pitch, pack_pitch;
    JAXPOOL_DEVICE int64_t at(int64_t place) const { return first + place * place_pitch; }
  };

  JAXPOOL_DEVICE RegionChannels(const RegionPlan& plan, int tile, int thread)
      : plan_(plan), first_((tile * kPacks * plan.channel_threads + thread) * N) {
    const int left = int(plan.channels) - first_;
    packs_ = 0;
    JAXPOOL_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) packs_ += pack * plan.channel_threads * N < left;
  }

  JAXPOOL_DEVICE bool is_empty() const { return packs_ == 0; }

  // `plane` is numbered through the whole array.
  JAXPOOL_DEVICE Array array(int64_t plane, int64_t places) const {
    const int64_t pitch = plan_.is_planar ? places : 1;
    return {plane * places * plan_.channels + first_ * pitch, plan_.is_planar ? 1 : plan_.channels,
            plan_.channel_threads * N * pitch};
  }

  // Calls use(lane, value) for each channel.
  template <class Use>
  JAXPOOL_DEVICE void read(const void* data, const Array& array, int64_t place, Use use) const {
    read_as<Bits>(data, array, place, [&](int lane, Bits bits) { use(lane, T::widen(bits)); });
  }

  template <class Element, class Use>
  JAXPOOL_DEVICE void read_as(const void* data, const Array& array, int64_t place, Use use) const {
    constexpr int M = N * sizeof(Element) > 16 ? N / 2 : N;
    const Element* address = static_cast<const Element*>(data) + array.at(place);
    Pack<Element, M> packs[kLanes / M];
    JAXPOOL_UNROLL
    for (int lane = 0; lane < kLanes; lane += M) {
      packs[lane / M] = {};
      if (lane / N < packs_)
        packs[lane / M] = load<M>(address + lane / N * array.pack_pitch + lane % N);
    }
    JAXPOOL_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) use(lane, packs[lane / M][lane % M]);
  }

  JAXPOOL_DEVICE void write(void* data, const Array& array, int64_t place,
                            const typename T::Wide (&values)[kLanes]) const {
    Bits* address = static_cast<Bits*>(data) + array.at(place);
    JAXPOOL_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) {
      if (pack >= packs_) continue;
      store(address + pack * array.pack_pitch,
            rounded<T, N>([&](int i) { return values[pack * N + i]; }));
    }
  }

  JAXPOOL_DEVICE void write_indices(int32_t* data, const Array& array, int64_t place,
                                    const int (&indices)[kLanes]) const {
    constexpr int M = N > 4 ? N / 2 : N;
    uint32_t* address = reinterpret_cast<uint32_t*>(data) + array.at(place);
    JAXPOOL_UNROLL
    for (int lane = 0; lane < kLanes; lane += M) {
      if (lane / N >= packs_) continue;
      store(address + lane / N * array.pack_pitch + lane % N,
            Pack<uint32_t, M>::of([&](int i) { return indices[lane + i]; }));
    }
  }

 private:
  const RegionPlan& plan_;
  int first_;
  int packs_;  // that exist
};

// A block has threads of one box only.
template <RegionOp op, class T, int N>
struct RegionForward {
  static constexpr bool kSums = algebra(op).sums(), kCompares = algebra(op).compares();
  static constexpr bool kMoves = algebra(op).merge == Merge::kMove;
  static_assert(kSums || kCompares || kMoves);

  using Channels = RegionChannels<T, N>;
  using Wide = typename T::Wide;
  static constexpr int kLanes = Channels::kLanes;

  RegionProblem problem;
  RegionPlan plan;
  int threads_per_box;
  Divider<int> blocks_per_box, channel_threads, columns, rows, channel_tiles, boxes, images;

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    block.each_thread([&](int thread) {
      int box = block.index;
      const int item = blocks_per_box.pop(box) * block.threads + thread;
      if (item < threads_per_box) pool_bin(box, item);
    });
  }

 private:
  JAXPOOL_DEVICE void pool_bin(int box, int item) const {
    const int channel_thread = channel_threads.pop(item);
    const int j = columns.pop(item), i = rows.pop(item);
    const Channels channels(plan, channel_tiles.pop(item), channel_thread);
    if (channels.is_empty()) return;
    const int plane = item;
    const auto y = channels.array(box * plan.planes + plane, problem.bins());
    const int64_t bin = int64_t{i} * columns.value + j;

    Wide results[kLanes] = {};
    int winners[kLanes];
    JAXPOOL_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) winners[lane] = -1;
    if constexpr (kMoves) {
      channels.template read_as<uint32_t>(problem.indices, y, bin,
                                          [&](int lane, int index) { winners[lane] = index; });
    }

    int map = read_only(problem.maps + box);
    if (is_within(map, problem.level_count * images.value)) {
      const int64_t image = int64_t{boxes.floor(box)} * images.value + images.pop(map);
      const RegionProblem::Level& level = problem.levels[map];
      const auto x = channels.array(image * plan.planes + plane, level.pixels());
      const auto down = problem.axis<RegionAxisOf<op, T>>(box, 0, level.size[0]);
      const auto across = problem.axis<RegionAxisOf<op, T>>(box, 1, level.size[1]);
      down.for_each_tap(i, [&](int row, Wide row_weight) {
        // Adding each row by itself keeps the error of a large bin small.
        [[maybe_unused]] Wide sums[kLanes] = {};
        across.for_each_tap(j, [&](int column, [[maybe_unused]] Wide weight) {
          const int pixel = row * level.size[1] + column;
          channels.read(level.data, x, pixel, [&](int lane, Wide value) {
            Wide& best = results[lane];
            if constexpr (kSums) {
              sums[lane] += weight * value;
            } else if constexpr (kMoves) {
              if (winners[lane] == pixel) best = value;
            } else if (winners[lane] < 0 || (!(value <= best) && best == best)) {
              best = value;
              winners[lane] = pixel;
            }
          });
        });
        JAXPOOL_UNROLL
        for (int lane = 0; kSums && lane < kLanes; ++lane) {
          results[lane] += row_weight * sums[lane];
        }
      });
    }
    channels.write(problem.y, y, bin, results);
    if constexpr (kCompares) {
      if (problem.indices) channels.write_indices(problem.indices, y, bin, winners);
    }
  }
};

// A block owns a tile of one map. It first marks the boxes that reach the tile.
template <RegionOp op, class T, int N>
struct RegionBackward {
  static constexpr bool kSums = algebra(op).sums();
  static_assert(kSums || (algebra(op).adds() && algebra(op).follows_indices()));

  using Channels = RegionChannels<T, N>;
  using Wide = typename T::Wide;
  static constexpr int kLanes = Channels::kLanes;
  static constexpr int kMaxWords = kMaxRegionMarks / 32, kMarkPitch = 33;  // one bank apart
  static constexpr int kSharedBytes = kMaxWords * (1 + kMarkPitch) * sizeof(uint32_t);

  RegionProblem problem;
  RegionPlan plan;
  int boxes_per_mark, mark_words;
  Divider<int> channel_tiles, tile_columns, tile_rows, planes, images, channel_threads, columns;

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    int rest = block.index;
    const int channel_tile = channel_tiles.pop(rest);
    const int left = tile_columns.pop(rest) * plan.tile[1],
              top = tile_rows.pop(rest) * plan.tile[0];
    const int64_t plane_of_x = rest;
    const int plane = planes.pop(rest), image = images.pop(rest);
    const int64_t first_box = rest * problem.boxes;
    uint32_t* words = block.template shared<uint32_t>();
    uint32_t* marks = words + kMaxWords;

    // Calls use(box, down, across) for those of a mark's boxes that read this block's map.
    const auto for_each_box = [&](int mark, auto use) {
      const int stop = least((mark + 1) * boxes_per_mark, int(problem.boxes));
      JAXPOOL_UNROLL_BY(1)
      for (int own = mark * boxes_per_mark; own < stop; ++own) {
        const int64_t box = first_box + own;
        if (read_only(problem.maps + box) != image) continue;
        use(box, problem.axis<RegionAxisOf<op, T>>(box, 0, problem.levels[0].size[0]),
            problem.axis<RegionAxisOf<op, T>>(box, 1, problem.levels[0].size[1]));
      }
    };

    block.each_thread([&](int thread) {
      for (int mark = thread; mark < 32 * mark_words; mark += block.threads) {
        bool is_reached = false;
        for_each_box(mark, [&](int64_t, const auto& down, const auto& across) {
          is_reached |= down.pixels().within({top, top + plan.tile[0]}).count() > 0 &&
                        across.pixels().within({left, left + plan.tile[1]}).count() > 0;
        });
        marks[mark / 32 * kMarkPitch + mark % 32] = is_reached;
      }
    });
    block.each_thread([&](int word) {
      if (word >= mark_words) return;
      uint32_t bits = 0;
      for (int bit = 0; bit < 32; ++bit) bits |= marks[word * kMarkPitch + bit] << bit;
      words[word] = bits;
    });
    block.each_thread([&](int thread) {
      const Channels channels(plan, channel_tile, channel_threads.pop(thread));
      const int column = left + columns.pop(thread), row = top + thread;
      const RegionProblem::Level& level = problem.levels[0];
      if (channels.is_empty() || row >= level.size[0] || column >= level.size[1]) return;
      Wide totals[kLanes] = {};
      for (int word = 0; word < mark_words; ++word) {
        for (uint32_t bits = words[word]; bits != 0; bits &= bits - 1) {
          for_each_box(32 * word + lowest_bit(bits),
                       [&](int64_t box, const auto& down, const auto& across) {
                         const auto y = channels.array(box * plan.planes + plane, problem.bins());
                         add_box(channels, y, down, across, row, column, totals);
                       });
        }
      }
      const auto x = channels.array(plane_of_x, level.pixels());
      channels.write(level.data, x, row * level.size[1] + column, totals);
    });
  }

 private:
  template <class Axis>
  JAXPOOL_DEVICE void add_box(const Channels& channels, const typename Channels::Array& y,
                              const Axis& down, const Axis& across, int row, int column,
                              Wide (&totals)[kLanes]) const {
    if (!down.pixels().holds(row) || !across.pixels().holds(column)) return;
    const Interval is = down.bins_near(row), js = across.bins_near(column);
    JAXPOOL_UNROLL_BY(1)
    for (int i = is.first; i < is.stop; ++i) {
      const Wide row_weight = down.weight(i, row);
      JAXPOOL_UNROLL_BY(1)
      for (int j = js.first; row_weight > 0 && j < js.stop; ++j) {
        const Wide weight = row_weight * across.weight(j, column);
        if (weight == 0) continue;
        const int64_t bin = int64_t{i} * problem.out[1] + j;
        if constexpr (kSums) {
          channels.read(problem.y, y, bin, [&](int lane, Wide dy) { totals[lane] += weight * dy; });
        } else {
          const int pixel = row * problem.levels[0].size[1] + column;
          uint32_t wins = 0;
          channels.template read_as<uint32_t>(problem.indices, y, bin, [&](int lane, int index) {
            wins |= uint32_t{index == pixel} << lane;
          });
          if (wins == 0) continue;
          channels.read(problem.y, y, bin, [&](int lane, Wide dy) {
            if (wins >> lane & 1) totals[lane] += dy;
          });
        }
      }
    }
  }
};

template <RegionOp op, class T, int N, class Device>
void launch_regions(Device& device, const RegionProblem& problem, const RegionPlan& plan) {
  using Count = Divider<int>;
  const auto require_fit = [](int64_t count) {
    require(count <= INT32_MAX - kBlockThreads, "the array is too large for one grid");
    return count;
  };
  require_fit(2 * greater(plan.channels, problem.boxes));  // threads count a little past both
  if constexpr (operation(op).direction == Direction::kBackward) {
    const int64_t rows = ceil_div(problem.levels[0].size[0], plan.tile[0]);
    const int64_t columns = ceil_div(problem.levels[0].size[1], plan.tile[1]);
    const int64_t maps = problem.batch * problem.images;
    const int64_t blocks = require_fit(maps * plan.planes * rows * columns * plan.channel_tiles);
    const int64_t boxes_per_mark = greater(1, ceil_div(problem.boxes, kMaxRegionMarks));
    using Kernel = RegionBackward<op, T, N>;
    device.cooperate(
        {blocks, kBlockThreads, Kernel::kSharedBytes},
        Kernel{problem, plan, int(boxes_per_mark),
               int(ceil_div(problem.boxes, 32 * boxes_per_mark)), Count(plan.channel_tiles),
               Count(columns), Count(rows), Count(plan.planes), Count(problem.images),
               Count(plan.channel_threads), Count(plan.tile[1])});
  } else {
    const int64_t items =
        require_fit(plan.planes * plan.channel_tiles * problem.bins() * plan.channel_threads);
    const int64_t blocks_per_box = ceil_div(items, kBlockThreads);
    const int threads = int(ceil_div(items, blocks_per_box * kWarp)) * kWarp;
    device.cooperate({require_fit(problem.batch * problem.boxes * blocks_per_box), threads, 0},
                     RegionForward<op, T, N>{problem, plan, int(items), Count(blocks_per_box),
                                             Count(plan.channel_threads), Count(problem.out[1]),
                                             Count(problem.out[0]), Count(plan.channel_tiles),
                                             Count(problem.boxes), Count(problem.images)});
  }
}

template <RegionOp op, class T, class Device>
void launch_regions(Device& device, const RegionProblem& problem) {
  if constexpr (operation(op).dtypes.contains(T::kDType)) {
    const RegionPlan plan(problem);
    if constexpr (has_region_vectors(T::kDType)) {
      constexpr int kVector = 16 / sizeof(typename T::Bits);
      if (plan.is_vectorized) return launch_regions<op, T, kVector>(device, problem, plan);
    }
    launch_regions<op, T, 1>(device, problem, plan);
  } else {
    no_kernel();
  }
}

// Every row of the table is compiled, so one that has no kernel fails a static_assert.
template <class T, size_t kRow = 0, class Device>
void launch_region_row(Device& device, const RegionProblem& problem) {
  if constexpr (kRow == std::size(kRegionOps) || std::is_same_v<T, Indexing>) {
    no_kernel();
  } else if (size_t(problem.op) != kRow) {
    launch_region_row<T, kRow + 1>(device, problem);
  } else {
    // Maxima have one kernel, which writes indices if the call has an array for them.
    constexpr RegionOp op =
        algebra(RegionOp(kRow)).compares() ? RegionOp::kMaximum : RegionOp(kRow);
    launch_regions<op, T>(device, problem);
  }
}

template <class T, class Device>
void launch_regions_as(Device& device, const RegionProblem& problem) {
  launch_region_row<T>(device, problem);
}

}  // namespace jaxpool::gpu
