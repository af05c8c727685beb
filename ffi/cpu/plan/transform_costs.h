// What planners need to know of loads and stores. ops/transformer.h carries them out.
#pragma once

#include "cpu/plan/tiling.h"
#include "cpu/transform_kernels.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {

// Whether a gradient must be folded: added from the margins to the elements that they copy.
inline bool folds(const Problem& problem) { return problem.store && problem.store->has_margins(); }

inline bool has_margins(const Problem& problem) {
  return folds(problem) || (problem.load && problem.load->has_margins());
}

inline bool has_prologue(const Problem& problem) {
  return problem.load && problem.load->prologue.step_count > 0;
}

// How often the load of so many elements calls the prefetcher. The others fetch for themselves.
inline int64_t load_steps(const Problem& problem, int64_t elements, Machine machine) {
  const int batch = kBatchVectors * machine.vector_bytes / int{sizeof(float)};
  return has_prologue(problem) ? elements / batch : 0;
}

// Whether the reduction writes to a buffer. Ties are settled in place.
inline bool buffers_results(const Problem& problem) {
  return problem.store && problem.store->entries != Entries::kFirstValid;
}

// The shape of one of the call's arrays, from the one that the reduction sees.
inline Dims without_margins(Dims shape, const std::optional<Transform>& transform) {
  for (int a = 0; transform && a < kMaxAxes; ++a) shape[a + 1] -= transform->margins[a].total();
  return shape;
}

inline int element_bytes(const Problem& problem, const std::optional<Transform>& transform) {
  return size_of(transform ? transform->dtype : problem.dtype);
}

// The bytes of the call's source and of its result.
inline std::pair<double, double> array_bytes(const Problem& problem) {
  const auto bytes = [&](const Dims& shape, const std::optional<Transform>& transform) {
    return double(volume(without_margins(shape, transform))) * element_bytes(problem, transform);
  };
  return {bytes(source_shape(problem), problem.load), bytes(result_shape(problem), problem.store)};
}

// For a box that is contiguous in runs of `run` elements.
inline double transform_cycles(const Problem& problem, const std::optional<Transform>& transform,
                               const Dims& shape, int64_t run) {
  if (!transform) return 0;
  if (transform->has_margins()) run = lesser(run, shape[3] * shape[kChannel]);
  const double per_element =
      size_of(problem.dtype) * kTransferCycles + (transform->map == Map::kNone ? 0 : kMapCycles) +
      transform->prologue.step_count * kStepCycles + kTransferRunCycles / double(greater(1, run));
  return double(volume(shape)) * per_element + kTransferTileCycles;
}

// Copies that lie outside a tile are folded from a second buffer.
inline TileCosts store_costs(const Problem& problem, const TileShape& tile) {
  const double buffer = double(volume(tile.results)) * size_of(problem.dtype) + kCacheLine;
  return {transform_cycles(problem, problem.store, tile.results, tile.result_run),
          buffer * (buffers_results(problem) + folds(problem))};
}

}  // namespace jaxpool::cpu
