// Cuts a result into tiles: the tasks that threads share, each small enough to stay in a cache.
// The cut depends on the geometry alone, so results do not depend on the number of threads.
#pragma once

#include "cpu/plan/axis_map.h"
#include "cpu/plan/layout.h"

namespace jaxpool::cpu {

// A tile is one or more *pieces*: boxes whose windows are all alike. They come from neighbouring
// images, or, when lanes hold pieces and images are too few, from the interior of one image too.
struct Tile {
  struct Band {
    Run results, sources;
    int64_t repeats, shift;  // how many such bands follow each other, and their sources' distance
  } bands[kMaxAxes];
  Run channels, pieces;

  // Tiles with equal signatures differ only in where they lie.
  using Signature = std::array<int64_t, 2 * kMaxAxes + 2>;
  Signature signature;

  Dims source_shape() const { return shape(&Band::sources); }
  Dims result_shape() const { return shape(&Band::results); }

  // Whether each piece is an image of its own.
  bool is_evenly_spaced() const {
    return bands[0].repeats * bands[1].repeats * bands[2].repeats == 1;
  }

  // Where piece number `piece` of this tile starts.
  IndexPair origin(int64_t piece, const Dims& source_pitches, const Dims& result_pitches) const;

 private:
  Dims shape(Run Band::* side) const {
    return {pieces.count, (bands[0].*side).count, (bands[1].*side).count, (bands[2].*side).count,
            channels.count};
  }
};

// What a kernel family needs of a tile.
struct TileCosts {
  int element_bytes;
  int lanes = 1;  // how many pieces share a vector
  int channel_unit = 1;
  // Scratch bytes per source, per result, and per result of the last axis alone.
  int source_bytes = 0, result_bytes = 0, between_bytes = 0;
  double halo_weight = 1;  // what a source that two tiles need costs the second
};

class Tiling {
 public:
  Tiling(const AxisMaps& maps, int64_t outer, int64_t inner, const TileCosts& costs);

  int64_t count() const { return count_; }
  Tile operator[](int64_t index) const;  // may have no pieces, as all do past the last
  double scratch_bytes() const { return scratch_bytes(size_); }

 private:
  struct Size {
    int64_t lengths[kMaxAxes], channels;
  };
  // An axis as a head, `repeats` alike bands that may share a vector, and a tail.
  struct Cut {
    int64_t head, repeats, length, tail;
  };

  Cut cut(int axis, int64_t length) const;
  double scratch_bytes(const Size& size) const;
  double footprint(const Size& size) const;
  double cost(const Size& size) const;
  void shrink();

  AxisMaps maps_;
  int64_t outer_, inner_;
  TileCosts costs_;
  bool shares_lanes_;  // among the bands of one image
  Size size_;
  Cut cuts_[kMaxAxes];
  int64_t slots_[kMaxAxes], channel_blocks_, pieces_per_tile_, count_;
};

}  // namespace jaxpool::cpu
