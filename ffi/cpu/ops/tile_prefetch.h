// Lists what a thread should fetch while it works on a tile: what that tile will write, and then
// what the next one will read.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/plan/transform_costs.h"
#include "cpu/runtime/prefetcher.h"

namespace jaxpool::cpu {

// An array that tiles read or write, shaped like the source or like the result.
struct TiledArray {
  const void* data;
  int bytes;
  bool is_read;
  const Dims& pitches;

  Dims shape(const Tile& tile) const { return is_read ? tile.source_shape() : tile.result_shape(); }

  // Where piece number `piece` of a tile starts.
  int64_t origin(const Tile& tile, int64_t piece) const {
    return index_of(tile.corner(piece, is_read ? &Tile::Band::sources : &Tile::Band::results),
                    pitches);
  }
};

// How a tile's kernels go through it.
struct ReadingPace {
  bool is_in_order;       // if so, fetching keeps a fixed lead, which starts within the tile
  int64_t steps;          // how often they call the prefetcher
  int64_t reading_steps;  // the same until the last source is read
  Caching caching = Caching::kKeep;  // a result is fetched only if it is kept
};

class TilePrefetch {
 public:
  // `planned` is `call` in the axes of the tiles. The prefetcher is good until the next call.
  Prefetcher plan(const Problem& call, const Problem& planned, Tile tile, Tile next,
                  ReadingPace pace) {
    const Dims sources = without_margins(source_shape(planned), call.load);
    const Dims results = without_margins(result_shape(planned), call.store);
    for (Tile* each : {&tile, &next}) {
      if (call.load) leave_margins(*each, &Tile::Band::sources, *call.load, sources);
      if (call.store) leave_margins(*each, &Tile::Band::results, *call.store, results);
    }
    const Dims source_pitches = pitches_of(sources), result_pitches = pitches_of(results);
    const bool reads_offsets = call.algebra().follows_offsets();
    const int read_bytes = element_bytes(call, call.load),
              written_bytes = element_bytes(call, call.store);
    const TiledArray arrays[] = {
        {call.source, read_bytes, true, source_pitches},
        {pace.caching == Caching::kKeep ? call.result : nullptr, written_bytes, false,
         result_pitches},
        {call.offsets, size_of(call.offset_dtype), reads_offsets,
         reads_offsets ? source_pitches : result_pitches},
        {call.load ? call.load->primal : nullptr, read_bytes, true, source_pitches},
        {call.store ? call.store->primal : nullptr, written_bytes, false, result_pitches}};
    wanted_.clear(), total_bytes_ = 0;
    const int64_t lead = pace.is_in_order ? kLeadBytes / arrays[0].bytes : INT64_MAX;
    int64_t source_bytes = 0;
    for (const TiledArray& array : arrays) {
      if (!array.data) continue;
      if (array.is_read) source_bytes += array.bytes;
      if (array.is_read || fits(array, tile))
        want(array, tile, array.is_read ? lead : 0, INT64_MAX);
    }
    for (const TiledArray& array : arrays) {
      if (array.data && array.is_read && (pace.is_in_order || fits(array, next)))
        want(array, next, 0, lead);
    }
    if (const auto [read, written] = array_bytes(call); read + written > kUncachedArrayBytes)
      interleave();
    // The reading must not overtake the fetching.
    const int64_t ahead = greater(0, volume(tile.source_shape()) - lead / 2) * source_bytes;
    return {{},
            wanted_.data(),
            wanted_.data() + wanted_.size(),
            greater(ceil_div(total_bytes_, greater(1, pace.steps)),
                    ahead / greater(1, pace.reading_steps))};
  }

 private:
  // Moves a tile to about where it lies in the array itself.
  static void leave_margins(Tile& tile, Run Tile::Band::* side, const Transform& transform,
                            const Dims& shape) {
    for (int a = 0; a < kMaxAxes; ++a) {
      Run& run = tile.bands[a].*side;
      run.first = greater(0, run.first - transform.margins[a].low);
      run.count = std::clamp<int64_t>(shape[a + 1] - run.first, 0, run.count);
    }
  }

  static bool fits(const TiledArray& array, const Tile& tile) {
    return volume(array.shape(tile)) * array.bytes <= kMaxFetchedBytes;
  }

  // The tile's elements from rank `first` to `end`.
  void want(const TiledArray& array, const Tile& tile, int64_t first, int64_t end) {
    Dims box = array.shape(tile);
    if (first >= volume(box) || run_count(box, array.pitches) > kMaxFetchedRuns) return;
    const int64_t boxes = tile.is_evenly_spaced() ? 1 : std::exchange(box[0], 1);
    for (int64_t piece = 0; piece < boxes; ++piece) {
      const auto corner = uintptr_t(advanced(array.data, array.origin(tile, piece), array.bytes));
      for_each_run(box, array.pitches, [&](int64_t at, int64_t rank, int64_t count) {
        const int64_t from = greater(0, first - rank), to = lesser(count, end - rank);
        if (from >= to) return;
        const uintptr_t start = (corner + (at + from) * array.bytes) & -kCacheLine;
        wanted_.push_back({start, corner + (at + to) * array.bytes});
        total_bytes_ += round_up(wanted_.back().end - start, Prefetcher::kBurst);
      });
    }
  }

  // Cuts what is wanted into turns, and deals out those of each block from several streams.
  void interleave() {
    turns_.clear();
    for (const auto [first, end] : wanted_) {
      for (uintptr_t at = first; at < end; at += kFetchedTurnBytes)
        turns_.emplace_back() = {at, std::min<uintptr_t>(at + kFetchedTurnBytes, end)};
    }
    wanted_.resize(turns_.size());
    auto next = wanted_.begin();
    for (int64_t block = 0, all = std::ssize(turns_); block < all; block += kFetchedTurns) {
      const int64_t end = lesser(block + kFetchedTurns, all);
      const int64_t apart = ceil_div(end - block, kFetchedStreams);
      for (int64_t first = block; first < block + apart; ++first) {
        for (int64_t i = first; i < end; i += apart) *next++ = turns_[i];
      }
    }
  }

  std::vector<Prefetcher::Bytes> wanted_, turns_;
  int64_t total_bytes_;
};

}  // namespace jaxpool::cpu
