#include "cpu/plan/cost_model.h"

#include <algorithm>

namespace jaxpool::cpu {
namespace {

ReducerCycles reducer_cycles(const Problem& problem) {
  const bool is_short = is_float(problem.dtype) && size_of(problem.dtype) < 4;
  switch (problem.algebra().merge) {
    case Merge::kCompare:
      if (problem.has_offsets()) return is_short ? kShortArgExtremum : kArgExtremum;
      return is_short ? kShortExtremum : is_float(problem.dtype) ? kFloatExtremum : kPlainReducer;
    case Merge::kAdd:
      return is_short ? kShortSum : kPlainReducer;
    case Merge::kMove:
      break;
  }
  __builtin_unreachable();
}

double mean_taps(const AxisMap& map) {
  const Axis& axis = map.axis;
  if (axis.adaptive) return double(axis.size + axis.out) / double(map.results());
  const double all = double(axis.out) * double(axis.radix());
  return std::min(all / double(map.results()), double(map.max_taps()));
}

// The same, less what a pass saves by sliding, which it does away from the edges.
double paid_taps(const Pass& pass, const AxisMap& map) {
  if (!pass.slides) return mean_taps(map);
  const double taps = double(map.max_taps()), paid = (taps + 2 * kUnroll - 2) / kUnroll;
  const auto sliding = double(map.regular.count / kUnroll * kUnroll);
  return mean_taps(map) - sliding / double(map.results()) * (taps - paid);
}

// For `results` vectors that are made from `sources`, with `taps` for each.
double pass_cycles(Method method, ReducerCycles reducer, double taps, double sources,
                   double results) {
  const double tap = reducer.lift + reducer.merge;
  switch (method) {
    case Method::kDirect:
      return results * (taps * tap + reducer.store);
    case Method::kTable:
      return results * (taps * tap + reducer.store + kWindowCycles);
    case Method::kScan:
      return std::min(2 * sources, results * taps) * (tap + kScanStepCycles) +
             results * (reducer.merge + 2 * reducer.store + kWindowCycles);
    case Method::kGatherGradient:
      return results * (taps * (tap + kCompareCycles) + reducer.store);
    case Method::kDivide:
      return results * (reducer.lift + reducer.store + kDivideCycles);
    case Method::kDoubling:
      break;
  }
  __builtin_unreachable();
}

// For `vectors` that are transposed in runs of `run` elements.
double transpose_cycles(double vectors, int64_t run, int element_bytes, LaneLayout layout) {
  const int64_t columns = kTransposedBytes / element_bytes;
  const double per_column = kTransposeCycles * std::max(1.0, element_bytes * layout.lanes / 32.0);
  const double per_run =
      run < columns ? double(run * layout.lanes) : double(round_up(run, columns)) * per_column;
  return vectors / double(greater(1, run)) * (per_run + kCallCycles);
}

class Estimator {
 public:
  explicit Estimator(const Schedule& schedule)
      : schedule_(schedule),
        problem_(schedule.problem),
        layout_(schedule.layout),
        maps_(axis_maps(problem_.geometry, problem_.writes_input_shape())),
        permuted_pixels_(permuted_pixels(maps_[kLastAxis], problem_.geometry.inner, layout_.lanes)),
        bytes_(size_of(problem_.dtype)),
        offset_bytes_(problem_.has_offsets() ? size_of(problem_.offset_dtype) : 0) {
    const bool adds = problem_.algebra().adds();
    int64_t shorter = 1;
    for (const DoublingLevel& level : doubling_levels(maps_[kLastAxis].axis.window, adds)) {
      doubling_taps_ += double(level.copies + (adds ? level.window - level.copies * shorter : 0));
      doubling_levels_ += 1;
      shorter = level.window;
    }
  }

  TileCosts operator()(const TileShape& tile) const {
    Dims sources = tile.sources, whole_results = tile.results;
    TileCosts total = store_costs(problem_, tile);
    if (problem_.load) add_load(total, tile);
    if (schedule_.vectorization == Vectorization::kPieces) {
      for (Dims* transposed : {&sources, &whole_results}) {
        (*transposed)[0] = ceil_div((*transposed)[0], layout_.lanes),
        (*transposed)[kChannel] *= layout_.lanes;
      }
      const bool reads_offsets = problem_.algebra().follows_offsets();
      const int64_t source_run = problem_.load ? pitches_of(tile.sources)[0] : tile.source_run;
      const int64_t result_run =
          buffers_results(problem_) ? pitches_of(tile.results)[0] : tile.result_run;
      add_transpose(total, sources, source_run, bytes_);
      add_transpose(total, whole_results, result_run, bytes_);
      add_transpose(total, reads_offsets ? sources : whole_results,
                    reads_offsets ? source_run : result_run, offset_bytes_);
    }

    double partials[2] = {}, own = 0, tables = 0;
    for (size_t i = 0; i < schedule_.passes.size(); ++i) {
      const Pass& pass = schedule_.passes[i];
      Dims results = sources;
      for (int a = pass.first_axis; a <= pass.last_axis; ++a) results[a + 1] = whole_results[a + 1];
      const bool is_last = i + 1 == schedule_.passes.size();
      ReducerCycles reducer = reducer_cycles(problem_);
      if (i > 0) reducer.lift = 0;
      if (pass.method == Method::kGatherGradient && !is_last) {
        reducer.merge += kCarryCycles, reducer.store *= 2;
      }
      const TileCosts costs =
          pass.method == Method::kDoubling ? doubling(pass, reducer, sources, results)
          : pass.permutes_lanes            ? permuted(pass, reducer, results)
          : pass.transposes_rows ? transposed(pass, reducer, sources, results, i == 0, is_last)
                                 : in_place(pass, reducer, sources, results);
      total.cycles +=
          costs.cycles + kPassCycles + (i == 0 ? strided_read_cycles(pass, sources) : 0);
      own = std::max(own, costs.scratch_bytes);
      tables += add_table(total, pass, results);
      if (!is_last) {
        const double bytes = double(plane_bytes(results, schedule_.vectorization, layout_));
        partials[i % 2] = std::max(partials[i % 2], bytes * layout_.planes);
      }
      sources = results;
    }
    total.scratch_bytes += partials[0] + partials[1] + own + tables;
    return total;
  }

 private:
  // A smaller tile may have a larger chunk, up to the limit.
  void add_load(TileCosts& total, const TileShape& tile) const {
    const int64_t chunk = greater(volume(schedule_.chunk_of(tile.sources)),
                                  lesser(volume(tile.sources), schedule_.loaded_at_once));
    const int offset_bytes = problem_.algebra().follows_offsets() ? offset_bytes_ : 0;
    total.cycles += transform_cycles(problem_, problem_.load, tile.sources, tile.source_run);
    total.scratch_bytes += double(chunk) * (bytes_ + offset_bytes) + 2 * kCacheLine;
  }

  void add_transpose(TileCosts& total, const Dims& transposed, int64_t run, int bytes) const {
    if (bytes == 0) return;
    const double elements = double(volume(transposed));
    total.cycles += transpose_cycles(elements / layout_.lanes, run, bytes, layout_);
    total.scratch_bytes += elements * bytes + kCacheLine;
  }

  // A table is walked to its end for a few vectors at a time. In a tile that is too large to fetch
  // ahead, that waits for memory, unless the walk is short or leaves no gaps.
  double strided_read_cycles(const Pass& pass, const Dims& sources) const {
    if (problem_.load || !pass.uses_table() || pass.transposes_rows ||
        schedule_.vectorization == Vectorization::kPieces)
      return 0;
    const Dims pitches = pitches_of(sources);
    const int dim = pass.first_axis + 1;
    const bool waits = pitches[dim] > kUnroll * layout_.lanes &&
                       pitches[dim - 1] * bytes_ > kLeadBytes &&
                       volume(sources) * bytes_ > kMaxFetchedBytes;
    return waits ? double(volume(sources)) * bytes_ * kSpilledByteCycles : 0;
  }

  // Whether a pass of a schedule over rows has only the channels to put in its lanes.
  bool is_narrow(const Pass& pass, const Dims& results) const {
    return pass.pools(kLastAxis) && !pass.transposes_rows && results[kChannel] < layout_.lanes;
  }
  bool repeats(const Pass& pass, const Dims& results) const {
    return pass.method != Method::kScan && repeats_results(maps_[kLastAxis], results[3]);
  }

  // The share of its cycles that a narrow pass still takes when it packs several taps in a vector.
  double packed_share(int64_t channels, double neighbours) const {
    const auto packed = double(layout_.lanes / channels);
    const bool packs = is_order_free(problem_) && maps_[kLastAxis].step == 1 && packed > 1 &&
                       neighbours >= kMinPackedVectors * packed;
    return packs ? std::min(1.0, 1 / packed + (2 * packed + kCallCycles) / neighbours) : 1;
  }

  // Adds the cost of listing windows or divisors, and returns the bytes of the lists.
  double add_table(TileCosts& total, const Pass& pass, const Dims& results) const {
    if (pass.method == Method::kDivide) {
      const int64_t row = results[3] * results[kChannel];
      const int64_t reciprocals = lesser(row, volume(results) / kMinReciprocalUses);
      return double(row * sizeof(int32_t) + reciprocals * sizeof(float));
    }
    if (pass.permutes_lanes) return add_lane_tables(total, results);
    double entries = 1;
    bool is_irregular = false, tiles_are_alike = true;
    for (int a = pass.first_axis; a <= pass.last_axis; ++a) {
      const bool skips_equals =
          pass.method == Method::kDirect || (is_narrow(pass, results) && repeats(pass, results));
      entries *= double(skips_equals ? maps_[a].distinct(results[a + 1]) : results[a + 1]);
      is_irregular |= maps_[a].axis.adaptive;
    }
    for (int a = 0; a < kMaxAxes; ++a) {
      tiles_are_alike &= !maps_[a].axis.adaptive || results[a + 1] >= maps_[a].results();
    }
    if (pass.method == Method::kDirect && is_irregular) {
      total.cycles += entries * (tiles_are_alike ? kCallCycles : kBoxCycles);
    }
    if (!pass.uses_table()) return 0;
    total.cycles += entries * kTableEntryCycles;
    return entries * double(sizeof(Window) + sizeof(Block));
  }

  int64_t groups(const Dims& results) const { return ceil_div(results[3], permuted_pixels_); }

  // A thread lists each pattern once, and the groups whenever it comes to another part of the row.
  double add_lane_tables(TileCosts& total, const Dims& results) const {
    const AxisMap& map = maps_[kLastAxis];
    const int64_t all = ceil_div(map.results(), permuted_pixels_);
    const int64_t patterns = lesser(all, (map.axis.adaptive ? permuted_pixels_ : map.period()) + 3);
    const double tables = double(patterns * 2 * map.max_taps());
    const double share = double(volume(results)) / double(problem_.result_elements());
    total.cycles += std::min(1.0, 2 * share) * tables * kLaneTableCycles;
    if (results[3] < map.results()) total.cycles += double(groups(results)) * kListedGroupCycles;
    return tables * kCacheLine + double(groups(results) * sizeof(LaneGroup));
  }

  TileCosts permuted(const Pass& pass, ReducerCycles reducer, const Dims& results) const {
    double rows = 1;
    for (int a = pass.first_axis; a < kLastAxis; ++a) rows *= mean_taps(maps_[a]);
    const double taps = rows * double(maps_[kLastAxis].max_taps());
    const bool is_aligned = permuted_pixels_ * results[kChannel] == layout_.lanes;
    double group = 2 * rows * kPickLoadCycles + kGroupCycles + (is_aligned ? 0 : kSplitStoreCycles);
    if (pass.method == Method::kGatherGradient) {
      reducer.merge += 2 * kPermuteCycles;
    } else {
      reducer.merge += kPermuteCycles;
      if (problem_.algebra().compares()) group += 2 * rows * std::exchange(reducer.lift, 0);
    }
    const int64_t count = row_count(results);
    const double vectors =
        double(groups(results)) * (count <= kMaxLoneRows ? double(count) * kNarrowSlowdown
                                                         : double(round_up(count, kUnroll)));
    return {pass_cycles(pass.method, reducer, taps, 0, vectors) + vectors * group, 0};
  }

  TileCosts in_place(const Pass& pass, ReducerCycles reducer, const Dims& sources,
                     Dims results) const {
    double taps = 1;
    if (schedule_.vectorization == Vectorization::kRows && !pass.pools(kLastAxis) &&
        !pass.transposes_rows) {
      results[kChannel] *= std::exchange(results[3], 1);
    }
    const int64_t channels = results[kChannel];
    const bool is_narrow = channels < layout_.lanes;
    for (int a = pass.first_axis; a <= pass.last_axis; ++a) {
      taps *= is_narrow ? mean_taps(maps_[a]) : paid_taps(pass, maps_[a]);
    }
    const bool is_along_row = is_narrow && pass.pools(kLastAxis);
    const bool copies = is_along_row && repeats(pass, results);
    results[kChannel] = ceil_div(results[kChannel], layout_.lanes);
    // Even `direct` falls back on a narrow table, in a tile that is cut short.
    TileCosts costs{0, double(suffix_bytes(1, false, layout_))};
    if (pass.first_axis != pass.last_axis || !(pass.uses_table() || is_narrow)) {
      costs.cycles = pass_cycles(pass.method, reducer, taps, 0, double(volume(results)));
      return costs;
    }
    const int dim = pass.first_axis + 1;
    const int64_t windows = std::exchange(results[dim], 1);
    const Method method = pass.method == Method::kScan ? Method::kScan : Method::kTable;
    const auto listed = double(copies ? maps_[kLastAxis].distinct(windows) : windows);
    const double share =
        is_along_row ? packed_share(channels, std::min(taps, double(sources[dim]) / listed)) : 1;
    double line = pass_cycles(method, reducer, taps * share, double(sources[dim]) * share, listed);
    if (is_narrow) line = line * kNarrowSlowdown + listed * kNarrowWindowCycles;
    if (copies) line += listed * kRepeatCycles;
    costs.cycles =
        (line + kLineCycles) * double(round_up(volume(results), is_narrow ? 1 : kUnroll));
    const int64_t block = max_block(method, maps_[pass.first_axis], windows);
    costs.scratch_bytes =
        std::max(costs.scratch_bytes, double(suffix_bytes(block, is_narrow, layout_)));
    return costs;
  }

  TileCosts transposed(const Pass& pass, ReducerCycles reducer, const Dims& sources,
                       const Dims& results, bool is_first, bool is_last) const {
    const int lanes = layout_.lanes;
    const int64_t batch = transposed_batch(pass.method, sources, results, lanes);
    const auto transposed = [&](const Dims& shape) {
      return Dims{batch, 1, 1, shape[3], shape[kChannel] * lanes};
    };
    const int64_t source_run = sources[3] * sources[kChannel],
                  result_run = results[3] * results[kChannel];
    TileCosts costs = in_place(pass, reducer, transposed(sources), transposed(results));
    add_transpose(costs, transposed(sources), source_run,
                  is_first ? bytes_ : layout_.partial_bytes);
    for (int plane = 0; plane < layout_.planes; ++plane) {
      add_transpose(costs, transposed(results), result_run,
                    is_last ? bytes_ : layout_.partial_bytes);
    }
    if (batch * lanes < row_count(results)) {  // a tile of shorter rows may take more at once
      const int64_t full =
          (kTransposedBatchVectors + 2 * kUnroll) * lanes * layout_.partial_bytes * layout_.planes;
      costs.scratch_bytes = std::max(costs.scratch_bytes, double(full));
    }
    costs.cycles =
        (costs.cycles + kBatchCycles) * double(ceil_div(row_count(results), batch * lanes));
    return costs;
  }

  TileCosts doubling(const Pass& pass, ReducerCycles reducer, const Dims& sources,
                     const Dims& results) const {
    const DoublingBuffer buffer(maps_[kLastAxis], results, layout_);
    const auto vectors = [&](int64_t elements) {
      return double(round_up(ceil_div(elements, layout_.lanes), kUnroll));
    };
    const int64_t source_run = sources[3] * sources[kChannel],
                  result_run = results[3] * results[kChannel];
    if (lesser(source_run, result_run) < layout_.lanes) {
      TileCosts costs =
          in_place({Method::kTable, pass.first_axis, pass.last_axis}, reducer, sources, results);
      costs.scratch_bytes += 2 * double(buffer.bytes);
      return costs;
    }
    const double unaligned =
        layout_.lanes * bytes_ < kCacheLine ? kUnalignedCycles : kSplitLoadCycles;
    // Levels stay in the L1 cache, where a store costs half as much, unless a row is too long.
    double level =
        (doubling_taps_ / doubling_levels_) * (reducer.merge + unaligned) + reducer.store / 2;
    if (buffer.bytes > 2 * kDoublingBatchBytes) level *= kSpilledLevelSlowdown;
    const double row =
        vectors(source_run) * (reducer.lift + reducer.store + unaligned) +
        (double(buffer.pitch / layout_.lanes) * (doubling_levels_ - 1) + vectors(result_run)) *
            level;
    const double rows = double(row_count(results));
    return {rows * row + rows / double(buffer.rows) * (doubling_levels_ + 3) * kCallCycles,
            2 * double(buffer.bytes) + double(suffix_bytes(1, false, layout_))};
  }

  const Schedule& schedule_;
  const Problem& problem_;
  const LaneLayout layout_;
  const AxisMaps maps_;
  const int64_t permuted_pixels_;
  const int bytes_, offset_bytes_;
  double doubling_taps_ = 0, doubling_levels_ = 0;
};

}  // namespace

double cycles_per_result(const Problem& problem, const Pass& pass, std::span<const AxisMap> maps,
                         bool reads_elements) {
  double taps = 1, sources = 1;
  for (const AxisMap& map : maps) {
    taps *= paid_taps(pass, map);
    sources *= double(map.sources()) / double(map.results());
  }
  ReducerCycles reducer = reducer_cycles(problem);
  if (!reads_elements) reducer.lift = 0;
  return pass_cycles(pass.method, reducer, taps, sources, 1);
}

CostModel cost_model(const Schedule& schedule) { return Estimator(schedule); }

}  // namespace jaxpool::cpu
