// Cuts a result into tiles: the tasks that threads share, each small enough to stay in a cache if
// the windows allow it.
#pragma once

#include <functional>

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
  Dims corner(int64_t piece, Run Band::* side) const;
  IndexPair origin(int64_t piece, const Dims& source_pitches, const Dims& result_pitches) const {
    return {index_of(corner(piece, &Band::sources), source_pitches),
            index_of(corner(piece, &Band::results), result_pitches)};
  }

  // Calls visit(first piece, section) for as few sections as hold all the pieces.
  template <class Visit>
  void for_each_section(Run Band::* side, Visit visit) const {
    Dims box = shape(side);
    const int64_t sections = is_evenly_spaced() ? 1 : std::exchange(box[0], 1);
    for (int64_t piece = 0; piece < sections; ++piece)
      visit(piece, Section{corner(piece, side), box});
  }

 private:
  Dims shape(Run Band::* side) const {
    return {pieces.count, (bands[0].*side).count, (bands[1].*side).count, (bands[2].*side).count,
            channels.count};
  }
};

// A tile that is being considered.
struct TileShape {
  Dims sources, results;
  int64_t source_run, result_run;  // how many elements of a piece are contiguous in the array
};

// What the kernels spend on one tile, besides moving it from and to memory.
struct TileCosts {
  double cycles = 0, scratch_bytes = 0;
};
using CostModel = std::function<TileCosts(const TileShape&)>;

// What the kernels require of every tile.
struct TileRules {
  int lanes = 1;  // how many pieces share a vector
  int64_t channel_unit = 1;
  bool keeps_images_whole = false;
  int64_t forced_bytes = 0;  // see Forcing
};

// The most scratch that all threads of a call may hold together.
double scratch_limit(const Problem& problem);

// How many threads have enough to do.
int64_t useful_threads(const Problem& problem);

// How many of those stay within the limit, with that much scratch each. At least one.
int64_t affordable_threads(const Problem& problem, double scratch_bytes);

// Whether the arrays are too large to be found in a cache.
bool outgrows_caches(const Problem& problem);

class Tiling {
 public:
  // Searches for the tile size with the least estimated time.
  Tiling(const Problem& problem, const TileRules& rules, const CostModel& model);

  int64_t count() const { return count_; }
  Tile operator[](int64_t index) const;  // may have no pieces, as all do past the last

  // The same tile with other results along one axis, of which there may be `longest_band`.
  Tile with_band(Tile tile, int axis, Run results) const;
  int64_t longest_band(int axis) const { return size_[axis + 1]; }

  double cycles() const { return estimate_.cycles; }                // of the whole call
  double scratch_bytes() const { return estimate_.scratch_bytes; }  // of the largest tile

 private:
  // Along each dimension; the first counts vectors of pieces.
  using Size = Dims;
  // A size, as how many times each side has been doubled from the smallest.
  using Levels = std::array<int, kDims>;

  // An axis as a head, `repeats` alike bands that may share a vector, and a tail.
  struct Cut {
    int64_t head, repeats, length, tail;
  };

  void place_band(Tile& tile, int axis, Run results) const;
  Cut cut(int axis, int64_t length) const;
  int64_t channel_blocks(int64_t channels) const;
  int64_t max_vectors(const Size& size) const;
  Size size_at(const Levels& levels, const Levels& top) const;
  TileShape with_runs(const Dims& sources, const Dims& results) const;
  TileShape largest_tile(const Size& size) const;
  TileCosts estimate(const Size& size, const Problem& problem, const CostModel& model) const;
  void search(const Problem& problem, const CostModel& model);

  AxisMaps maps_;
  int64_t outer_, inner_;
  TileRules rules_;
  bool shares_lanes_;  // among the bands of one image
  Size size_;
  TileCosts estimate_;
  Cut cuts_[kMaxAxes];
  int64_t slots_[kMaxAxes], count_;
};

}  // namespace jaxpool::cpu
