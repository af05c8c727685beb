#include "cpu/plan/tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/plan/transform_costs.h"

namespace jaxpool::cpu {

Dims Tile::corner(int64_t piece, Run Band::* side) const {
  Dims corner;
  piece += pieces.first;
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    const Band& band = bands[a];
    corner[a + 1] = (band.*side).first;
    if (band.repeats == 1) continue;
    corner[a + 1] +=
        piece % band.repeats * (side == &Band::sources ? band.shift : band.results.count);
    piece /= band.repeats;
  }
  corner[0] = piece, corner[kChannel] = channels.first;
  return corner;
}

double scratch_limit(const Problem& problem) {
  const auto [source, result] = array_bytes(problem);
  return kScratchPerArray * std::max(source, result) + kScratchAllowance;
}

int64_t useful_threads(const Problem& problem) {
  const int64_t elements = problem.geometry.in_elements() + problem.geometry.out_elements();
  return greater(1, elements / (kBytesPerThread / greater(size_of(problem.dtype), 2)));
}

int64_t affordable_threads(const Problem& problem, double scratch_bytes) {
  const auto fitting = int64_t(std::min(scratch_limit(problem) / (scratch_bytes + 1), 0x1p30));
  return std::clamp<int64_t>(fitting, 1, useful_threads(problem));
}

bool outgrows_caches(const Problem& problem) {
  const auto [source, result] = array_bytes(problem);
  return source + result > kCachedArrayBytes;
}

Tiling::Tiling(const Problem& problem, const TileRules& rules, const CostModel& model)
    : maps_(axis_maps(problem.geometry, problem.writes_input_shape())),
      outer_(problem.geometry.outer),
      inner_(problem.geometry.inner),
      rules_(rules),
      shares_lanes_(round_up(outer_, rules.lanes) > outer_ + outer_ / 4) {
  // The pieces of a tile must fold alike, so no repeated band may hold an element that has copies.
  for (int a = 0; a < kMaxAxes && folds(problem); ++a) {
    const Margins& margins = problem.store->margins[a];
    const int64_t copied = margins.total() ? greater(margins.low, margins.high) + 1 : 0;
    Run& regular = maps_[a].regular;
    const int64_t first = greater(regular.first, margins.low + copied);
    const int64_t stop =
        lesser(regular.first + regular.count, maps_[a].results() - margins.high - copied);
    regular = first < stop ? Run{first, stop - first} : Run{};
  }
  search(problem, model);
  int64_t max_pieces = outer_;
  count_ = channel_blocks(size_[kChannel]);
  for (int a = 0; a < kMaxAxes; ++a) {
    const int64_t length = size_[a + 1];
    const Cut& c = cuts_[a] = cut(a, length);
    count_ *= slots_[a] = ceil_div(c.head, length) + (c.repeats > 0) + ceil_div(c.tail, length);
    max_pieces *= greater(1, c.repeats);
  }
  count_ *= ceil_div(max_pieces, size_[0] * rules.lanes);
}

Tile Tiling::operator[](int64_t index) const {
  const auto pop = [&](int64_t base) { return std::exchange(index, index / base) % base; };
  Tile tile;
  // The last block takes what is left, so that none is narrower than the unit.
  const int64_t blocks = channel_blocks(size_[kChannel]);
  const int64_t block = pop(blocks), channel = block * size_[kChannel];
  tile.channels = {channel, block + 1 < blocks ? size_[kChannel] : inner_ - channel};
  int64_t pieces = outer_;
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    const AxisMap& map = maps_[a];
    const Cut& c = cuts_[a];
    const int64_t length = size_[a + 1], slot = pop(slots_[a]);
    const int64_t past_head = slot - ceil_div(c.head, length);
    Tile::Band& band = tile.bands[a] = {{}, {}, 1, 0};
    if (past_head < 0) {
      band.results = {slot * length, lesser(length, c.head - slot * length)};
    } else if (past_head == 0 && c.repeats > 0) {
      band = {{c.head, c.length}, {}, c.repeats, c.length / map.period() * map.shift()};
    } else {
      const int64_t left = c.tail - (past_head - (c.repeats > 0)) * length;
      band.results = {map.results() - left, lesser(length, left)};
    }
    place_band(tile, a, band.results);
    pieces *= band.repeats;
  }
  const int64_t per_tile = size_[0] * rules_.lanes, first = index * per_tile;
  tile.pieces = {first, std::clamp<int64_t>(pieces - first, 0, per_tile)};
  tile.signature[2 * kMaxAxes] = tile.channels.count;
  tile.signature[2 * kMaxAxes + 1] = tile.pieces.count;
  return tile;
}

void Tiling::place_band(Tile& tile, int axis, Run results) const {
  tile.bands[axis].results = results, tile.bands[axis].sources = maps_[axis].hull(results);
  std::ranges::copy(maps_[axis].signature(results), &tile.signature[2 * axis]);
}

Tile Tiling::with_band(Tile tile, int axis, Run results) const {
  place_band(tile, axis, results);
  return tile;
}

Tiling::Cut Tiling::cut(int axis, int64_t length) const {
  const AxisMap& map = maps_[axis];
  const int64_t periods = map.regular.count / map.period();
  int64_t repeats = ceil_div(map.regular.count, length);
  if (!shares_lanes_ || repeats < 2 || periods < repeats) return {0, 0, 0, map.results()};
  // Shorter bands fill the last vector better, unless there are so many that they leave a long
  // tail.
  int64_t even = periods / repeats * map.period();
  if (map.regular.count - repeats * even > length && length % map.period() == 0) {
    even = length, repeats = map.regular.count / length;
  }
  return {map.regular.first, repeats, even, map.results() - map.regular.first - repeats * even};
}

int64_t Tiling::channel_blocks(int64_t channels) const {
  return greater(1, (inner_ - rules_.channel_unit) / channels + 1);
}

// How many vectors of pieces a tile can have. They must lie within 32-bit reach of each other.
int64_t Tiling::max_vectors(const Size& size) const {
  int64_t pieces = outer_;
  double image = double(inner_);
  for (int a = 0; a < kMaxAxes; ++a) {
    pieces *= greater(1, cut(a, size[a + 1]).repeats);
    image *= double(greater(maps_[a].sources(), maps_[a].results()));
  }
  return std::clamp<int64_t>(int64_t(0x1p30 / image), 1, ceil_div(pieces, rules_.lanes));
}

// An axis is halved from its whole length, so that its bands are even. Pieces and channels are
// doubled from one vector, so that they unroll.
Tiling::Size Tiling::size_at(const Levels& levels, const Levels& top) const {
  Size size;
  for (int a = 0; a < kMaxAxes; ++a) {
    const int64_t results = maps_[a].results(), period = maps_[a].period();
    const int halvings = rules_.keeps_images_whole ? 0 : top[a + 1] - levels[a + 1];
    const int64_t length = ceil_div(results, int64_t{1} << halvings);
    size[a + 1] = length < period ? length : lesser(results, round_up(length, period));
  }
  size[kChannel] = lesser(inner_, rules_.channel_unit << levels[kChannel]);
  size[0] = lesser(max_vectors(size), int64_t{1} << levels[0]);
  return size;
}

TileShape Tiling::with_runs(const Dims& sources, const Dims& results) const {
  const auto run = [&](const Dims& shape, int64_t (AxisMap::*whole)() const) {
    int64_t run = shape[kChannel];
    bool is_contiguous = shape[kChannel] == inner_;
    for (int a = kMaxAxes - 1; a >= 0 && is_contiguous; --a) {
      run *= shape[a + 1];
      is_contiguous = shape[a + 1] == (maps_[a].*whole)();
    }
    return greater(1, run);
  };
  return {sources, results, run(sources, &AxisMap::sources), run(results, &AxisMap::results)};
}

TileShape Tiling::largest_tile(const Size& size) const {
  Dims results = size;
  results[0] *= rules_.lanes;
  const int64_t last_block = inner_ - (channel_blocks(size[kChannel]) - 1) * size[kChannel];
  results[kChannel] = greater(size[kChannel], last_block);
  Dims sources = results;
  for (int a = 0; a < kMaxAxes; ++a) sources[a + 1] = maps_[a].span(size[a + 1]);
  return with_runs(sources, results);
}

TileCosts Tiling::estimate(const Size& size, const Problem& problem, const CostModel& model) const {
  // Along each axis, the bands that stand alone and those that share a vector, by their means.
  struct Kind {
    int64_t bands, repeats, sources, results;
  } kinds[kMaxAxes][2];
  for (int a = 0; a < kMaxAxes; ++a) {
    const AxisMap& map = maps_[a];
    const int64_t length = size[a + 1];
    const Cut c = cut(a, length);
    const int64_t bands = ceil_div(c.head, length) + ceil_div(c.tail, length);
    const int64_t results = ceil_div(c.head + c.tail, greater(1, bands));
    kinds[a][0] = {bands, 1, map.span(results), results};
    kinds[a][1] = {c.repeats > 0, c.repeats, map.span(c.length), c.length};
  }

  bool has_whole_images = size[kChannel] == inner_;
  for (int a = 0; a < kMaxAxes; ++a) has_whole_images &= size[a + 1] == maps_[a].results();
  const auto memory_cycles = [&](const Dims& shape, int64_t run,
                                 const std::optional<Transform>& transform) {
    const double runs = has_whole_images ? 1 : double(volume(shape)) / double(run);
    return double(volume(shape)) * element_bytes(problem, transform) * kByteCycles +
           runs * kRunCycles;
  };
  const int64_t blocks = channel_blocks(size[kChannel]), channels = ceil_div(inner_, blocks);
  double cycles = 0, tasks = 0;
  for (const Kind& d : kinds[0]) {
    for (const Kind& h : kinds[1]) {
      for (const Kind& w : kinds[2]) {
        if (d.bands == 0 || h.bands == 0 || w.bands == 0) continue;
        const int64_t all_pieces = outer_ * d.repeats * h.repeats * w.repeats;
        const int64_t groups = ceil_div(all_pieces, size[0] * rules_.lanes);
        const int64_t pieces = ceil_div(all_pieces, groups);
        const TileShape tile = with_runs({pieces, d.sources, h.sources, w.sources, channels},
                                         {pieces, d.results, h.results, w.results, channels});
        const double count = double(d.bands * h.bands * w.bands) * double(groups * blocks);
        const TileCosts costs = model(tile);
        const double spilled = std::max(0.0, costs.scratch_bytes - kCachedScratchBytes);
        cycles +=
            count * (costs.cycles + memory_cycles(tile.sources, tile.source_run, problem.load) +
                     memory_cycles(tile.results, tile.result_run, problem.store) +
                     spilled * kSpilledByteCycles + kTileCycles);
        tasks += count;
      }
    }
  }

  const TileShape largest = largest_tile(size);
  const double scratch = model(largest).scratch_bytes;
  const double footprint = double(volume(largest.sources)) * element_bytes(problem, problem.load) +
                           double(volume(largest.results)) * element_bytes(problem, problem.store);
  const auto doublings = [](double bytes) { return std::log2(std::max(1.0, bytes / kTileBytes)); };
  cycles *= std::exp(kScratchPenalty * doublings(scratch) + kSizePenalty * doublings(footprint));
  if (scratch > kMaxKeptScratch) cycles += scratch * kFreshByteCycles;
  const double fitting = scratch_limit(problem) / std::max(1.0, scratch);
  if (useful_threads(problem) > 1) cycles *= 1 + kImbalance / std::min(tasks, fitting);
  if (fitting < 1) cycles *= kExcessPenalty / std::pow(fitting, 4);
  if (rules_.forced_bytes) cycles *= std::pow(1 + footprint / double(rules_.forced_bytes), 2);
  return {cycles, scratch};
}

// Grows a tile from the smallest, each time along the side that gains most, and then trades one
// side against another. Shrinking from the largest would stall wherever a halo is most of the tile.
void Tiling::search(const Problem& problem, const CostModel& model) {
  const auto levels_to = [](int64_t count) { return int(std::bit_width(uint64_t(count - 1))); };
  Levels top;
  top[0] = lesser(levels_to(shares_lanes_ ? problem.result_elements() : outer_), kMaxPieceLevels);
  for (int a = 0; a < kMaxAxes; ++a) top[a + 1] = levels_to(maps_[a].results());
  top[kChannel] = levels_to(ceil_div(inner_, rules_.channel_unit));

  Levels best = top;
  size_ = size_at(top, top);
  estimate_ = estimate(size_, problem, model);
  const bool is_small = useful_threads(problem) == 1 && estimate_.scratch_bytes <= kTileBytes;
  if (is_small && !rules_.forced_bytes) return;
  const auto consider = [&](const Levels& levels) {
    const Size size = size_at(levels, top);
    const TileCosts costs = estimate(size, problem, model);
    if (costs.cycles < estimate_.cycles) best = levels, size_ = size, estimate_ = costs;
    return costs.cycles;
  };

  for (Levels levels{};;) {
    Levels next = levels;
    double least = INFINITY;
    for (int side = 0; side < kDims; ++side) {
      Levels grown = levels;
      if (++grown[side] > top[side]) continue;
      if (side == 0 && size_at(grown, top) == size_at(levels, top)) continue;
      if (const double cycles = consider(grown); cycles < least) least = cycles, next = grown;
    }
    if (next == levels) break;
    levels = next;
  }

  for (Levels from{-1}; from != best;) {
    best[0] = levels_to(size_[0]);  // there may be fewer pieces than the level asked for
    from = best;
    for (int up = -1; up < kDims; ++up) {  // -1 leaves all sides as they are
      for (int down = -1; down < kDims; ++down) {
        Levels traded = from;
        if (up == down || (up >= 0 && ++traded[up] > top[up])) continue;
        if (down < 0 || --traded[down] >= 0) consider(traded);
      }
    }
  }
}

}  // namespace jaxpool::cpu
