#include "cpu/plan/tiling.h"

#include <algorithm>
#include <cmath>

#include "cpu/tuning.h"

namespace jaxpool::cpu {

IndexPair Tile::origin(int64_t piece, const Dims& source_pitches,
                       const Dims& result_pitches) const {
  Dims source, result;
  piece += pieces.first;
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    int64_t repeat = 0;
    if (bands[a].repeats > 1) repeat = piece % bands[a].repeats, piece /= bands[a].repeats;
    source[a + 1] = bands[a].sources.first + repeat * bands[a].shift;
    result[a + 1] = bands[a].results.first + repeat * bands[a].results.count;
  }
  source[0] = result[0] = piece;
  source[kChannel] = result[kChannel] = channels.first;
  return {index_of(source, source_pitches), index_of(result, result_pitches)};
}

Tiling::Tiling(const AxisMaps& maps, int64_t outer, int64_t inner, const TileCosts& costs)
    : maps_(maps),
      outer_(outer),
      inner_(inner),
      costs_(costs),
      shares_lanes_(ceil_div(outer, costs.lanes) * costs.lanes > outer + outer / 4),
      size_{{maps[0].results(), maps[1].results(), maps[2].results()}, inner} {
  shrink();
  int64_t max_pieces = outer;
  double image_elements = double(inner);
  count_ = channel_blocks_ = greater(1, (inner - costs.channel_unit) / size_.channels + 1);
  for (int a = 0; a < kMaxAxes; ++a) {
    const int64_t length = size_.lengths[a];
    const Cut& c = cuts_[a] = cut(a, length);
    count_ *= slots_[a] = ceil_div(c.head, length) + (c.repeats > 0) + ceil_div(c.tail, length);
    max_pieces *= greater(1, c.repeats);
    image_elements *= double(greater(maps[a].sources(), maps[a].results()));
  }
  // The second bound keeps a tile's pieces within 32-bit distance of each other.
  const double fitting = std::min(kTileBytes / footprint(size_), 0x1p30 / image_elements);
  const int64_t vectors = ceil_div(max_pieces, costs.lanes);
  int64_t per_tile = std::clamp<int64_t>(int64_t(fitting), 1, vectors);
  if (per_tile > kUnroll && per_tile < vectors) per_tile -= per_tile % kUnroll;
  pieces_per_tile_ = per_tile * costs.lanes;
  count_ *= ceil_div(vectors, per_tile);
}

Tile Tiling::operator[](int64_t index) const {
  const auto pop = [&](int64_t base) { return std::exchange(index, index / base) % base; };
  Tile tile;
  // The last block takes what is left, so that none is narrower than the unit.
  const int64_t block = pop(channel_blocks_), channel = block * size_.channels;
  tile.channels = {channel, block + 1 < channel_blocks_ ? size_.channels : inner_ - channel};
  int64_t pieces = outer_;
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    const AxisMap& map = maps_[a];
    const Cut& c = cuts_[a];
    const int64_t length = size_.lengths[a], slot = pop(slots_[a]);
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
    band.sources = map.hull(band.results);
    pieces *= band.repeats;
    const int64_t first = band.results.first;
    tile.signature[2 * a] = map.is_regular(band.results) ? first % map.period() : ~first;
    tile.signature[2 * a + 1] = band.results.count;
  }
  const int64_t first = index * pieces_per_tile_;
  tile.pieces = {first, std::clamp<int64_t>(pieces - first, 0, pieces_per_tile_)};
  tile.signature[2 * kMaxAxes] = tile.channels.count;
  tile.signature[2 * kMaxAxes + 1] = tile.pieces.count;
  return tile;
}

Tiling::Cut Tiling::cut(int axis, int64_t length) const {
  const AxisMap& map = maps_[axis];
  const int64_t periods = map.regular.count / map.period();
  const int64_t repeats = ceil_div(map.regular.count, length);
  if (!shares_lanes_ || repeats < 2 || periods < repeats) return {0, 0, 0, map.results()};
  const int64_t even = periods / repeats * map.period();
  return {map.regular.first, repeats, even, map.results() - map.regular.first - repeats * even};
}

double Tiling::scratch_bytes(const Size& size) const {
  const auto& [depth, height, width] = size.lengths;
  const double rows = double(maps_[0].span(depth)) * double(maps_[1].span(height));
  return double(size.channels) * costs_.lanes *
         (rows * double(maps_[2].span(width) * costs_.source_bytes + width * costs_.between_bytes) +
          double(depth * height * width) * costs_.result_bytes);
}

double Tiling::footprint(const Size& size) const {
  double sources = 1, results = 1;
  for (int a = 0; a < kMaxAxes; ++a) {
    sources *= double(maps_[a].span(size.lengths[a])), results *= double(size.lengths[a]);
  }
  const double bytes = double(size.channels) * costs_.lanes * costs_.element_bytes;
  return std::max(scratch_bytes(size), (sources + results) * bytes);
}

// In bytes: those that all tiles move, with halos, idle lanes and the starts of runs.
double Tiling::cost(const Size& size) const {
  // Along each axis, the bands at the edges and those that repeat.
  struct Kind {
    double bands, repeats, sources, results;
  } kinds[kMaxAxes][2];
  double run = double(size.channels * costs_.element_bytes);
  bool is_contiguous = size.channels == inner_;
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    const AxisMap& map = maps_[a];
    const int64_t length = size.lengths[a];
    const auto kind = [&](int64_t bands, int64_t repeats, int64_t results) {
      const double own = double(results) * double(map.sources()) / double(map.results());
      const double halo = std::max(0.0, double(map.span(results)) - own);
      return Kind{double(bands), double(repeats), own + halo * costs_.halo_weight, double(results)};
    };
    const Cut c = cut(a, length);
    const int64_t edges = ceil_div(c.head, length) + ceil_div(c.tail, length);
    kinds[a][0] = kind(edges, 1, ceil_div(c.head + c.tail, greater(1, edges)));
    kinds[a][1] = kind(c.repeats > 0, c.repeats, c.length);
    if (is_contiguous) run *= double(greater(length, map.span(length)));
    is_contiguous &= length == map.results();
  }
  const double bytes = double(size.channels) * costs_.lanes * costs_.element_bytes;
  double total = 0;
  for (const Kind& d : kinds[0]) {
    for (const Kind& h : kinds[1]) {
      for (const Kind& w : kinds[2]) {
        const double pieces = double(outer_) * d.repeats * h.repeats * w.repeats;
        const double elements =
            d.sources * h.sources * w.sources + d.results * h.results * w.results;
        total += d.bands * h.bands * w.bands * std::ceil(pieces / costs_.lanes) *
                 (elements * bytes * (1 + kRunOverhead / run) + kTileOverhead);
      }
    }
  }
  const auto doublings = [](double bytes) { return std::log2(std::max(1.0, bytes / kTileBytes)); };
  return total * double(inner_) / double(size.channels) *
         std::exp(kScratchPenalty * doublings(scratch_bytes(size)) +
                  kSizePenalty * doublings(footprint(size)));
}

// Halves whichever side costs least, again and again, and keeps the best size that it meets.
void Tiling::shrink() {
  const double small_enough = shares_lanes_ ? kTileBytes / 8 : kTileBytes;
  if (footprint(size_) <= small_enough) return;
  double best = cost(size_);
  for (Size size = size_; footprint(size) > small_enough;) {
    Size next = size;
    double least = INFINITY;
    for (int side = 0; side <= kMaxAxes; ++side) {
      Size half = size;
      int64_t& length = side < kMaxAxes ? half.lengths[side] : half.channels;
      int64_t unit = side < kMaxAxes ? maps_[side].period() : costs_.channel_unit;
      if (side == kMaxAxes && length > unit * kUnroll) unit *= kUnroll;
      if (side < kMaxAxes && length <= unit) unit = 1;
      if (length <= unit) continue;
      length = ceil_div(length, 2 * unit) * unit;
      if (const double price = cost(half); price < least) least = price, next = half;
    }
    if (least > 2 * best) break;
    size = next;
    if (least < best) best = least, size_ = size;
  }
}

}  // namespace jaxpool::cpu
