// Takes each tile through a pipeline: transposes in, the passes, the activation, transposes out.
#include "cpu/ops/jobs.h"
#include "cpu/ops/passes/pipeline.h"
#include "cpu/ops/tile_prefetch.h"

namespace jaxpool::cpu {
namespace {

class Pooling : public WindowJob {
 public:
  struct State {
    Tile::Signature signature;
    Pipeline pipeline;
    TilePrefetch prefetch;
  };

  Pooling(const PoolingPlan& plan, const Problem& problem, const InstructionSet& isa)
      : WindowJob(problem, isa),
        tiling_(plan.tiling),
        inputs_(plan.schedule, isa),
        transposes_(plan.schedule.vectorization == Vectorization::kPieces),
        prefetches_(plan.prefetches) {}

  int64_t task_count() const override { return tiling_.count(); }
  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    const Tile tile = tiling_[task];
    if (tile.pieces.count == 0) return;
    Pipeline& pipeline = state.pipeline;
    if (tile.signature != state.signature) pipeline.plan(inputs_, tile);
    state.signature = tile.signature;
    char* scratch = pipeline.scratch.data();

    const int bytes = size_of(problem.dtype), offset_bytes = size_of(problem.offset_dtype);
    const bool reads_offsets = problem.algebra().follows_offsets();
    const Dims &source_pitches = inputs_.source_pitches, &result_pitches = inputs_.result_pitches;
    const TiledArray arrays[] = {{problem.source, bytes, true, source_pitches},
                                 {problem.result, bytes, false, result_pitches},
                                 {problem.offsets, offset_bytes, reads_offsets,
                                  reads_offsets ? source_pitches : result_pitches}};
    Prefetcher prefetcher{
        {},
        std::begin(upcoming),
        std::end(upcoming),
        ceil_div(upcoming[0].size() + upcoming[1].size(), greater(1, pipeline.prefetch_steps))};
    if (prefetches_) {
      prefetcher =
          state.prefetch.plan(arrays, tile, tiling_[task + 1],
                              {reads_in_order(), pipeline.prefetch_steps, pipeline.reading_steps});
    }

    char* ends[3] = {};
    const int64_t staged[] = {pipeline.staged_source, pipeline.staged_result,
                              pipeline.staged_offsets};
    for (int i = 0; i < 3; ++i) {
      const TiledArray& array = arrays[i];
      if (!transposes_) {
        ends[i] = advanced(array.data, array.origin(tile, 0), array.bytes);
      } else if (i < 2 || array.data) {
        ends[i] = scratch + staged[i];
        if (array.is_read) transpose(array, tile, ends[i], prefetcher);
      }
    }
    const int64_t source_size = problem.geometry.outer * inputs_.source_pitches[0];
    pipeline.run({reduction_for(ends[0], pipeline),
                  {ends[0], reads_offsets ? ends[2] : nullptr},
                  {ends[1], reads_offsets ? nullptr : ends[2]},
                  offset_bytes,
                  problem.dtype,
                  problem.minimum,
                  nullptr,
                  advanced(problem.source, source_size, bytes),
                  &prefetcher},
                 scratch);
    if (problem.activation != Activation::kNone) {
      const auto activate = isa.conversions(problem.dtype).activate;
      for_each_run(pipeline.result_shape, pipeline.result_pitches,
                   [&](int64_t at, int64_t, int64_t count) {
                     activate(problem.activation, advanced(ends[1], at, bytes),
                              advanced(ends[2], at, offset_bytes), offset_bytes, count);
                   });
    }
    for (int i = 1; i < 3 && transposes_; ++i) {
      if (ends[i] && !arrays[i].is_read) transpose(arrays[i], tile, ends[i], prefetcher);
    }
  }

 private:
  // Into scratch if the array is read, and otherwise out of it. Spare lanes repeat the last piece.
  void transpose(const TiledArray& array, const Tile& tile, void* staged,
                 Prefetcher& prefetcher) const {
    const int lanes = inputs_.schedule.layout.lanes;
    const Transposes kernels = isa.transposes(array.bytes, lanes);
    Dims piece_shape = array.shape(tile);
    piece_shape[0] = 1;
    const int64_t corner = array.origin(tile, 0), image = array.pitches[0];
    for (int64_t first = 0; first < tile.pieces.count; first += lanes) {
      int64_t rows[kMaxLanes];
      for (int lane = 0; lane < lanes; ++lane) {
        const int64_t piece = lesser(first + lane, tile.pieces.count - 1);
        rows[lane] = tile.is_evenly_spaced() ? corner + piece * image : array.origin(tile, piece);
      }
      for_each_run(piece_shape, array.pitches, [&](int64_t at, int64_t rank, int64_t count) {
        char* vectors = advanced(staged, first * volume(piece_shape) + rank * lanes, array.bytes);
        array.is_read ? kernels.transpose_in(array.data, rows, at, vectors, count, prefetcher)
                      : kernels.transpose_out(const_cast<void*>(array.data), rows, at, vectors,
                                              count, prefetcher);
      });
    }
  }

  const Reduction* reduction_for(const char* source, const Pipeline& pipeline) const {
    const Reduction& general = inputs_.kernels.reduction;
    if (!inputs_.schedule.screens_tiles || !general.ordinary) return &general;
    bool is_ordinary = true;
    for_each_run(
        pipeline.source_shape, pipeline.source_pitches, [&](int64_t at, int64_t, int64_t count) {
          is_ordinary = is_ordinary &&
                        general.is_ordinary(advanced(source, at, size_of(problem.dtype)), count);
        });
    return is_ordinary ? general.ordinary : &general;
  }

  bool reads_in_order() const {
    const Step& first = inputs_.schedule.steps[0];
    const bool goes_down_columns = !first.pools(kLastAxis) && first.method == Method::kScan;
    return !transposes_ && !goes_down_columns && !inputs_.schedule.screens_tiles;
  }

  const Tiling tiling_;
  const PipelineInputs inputs_;
  const bool transposes_;  // whole tiles
  const bool prefetches_;
};

}  // namespace

std::unique_ptr<WindowJob> make_job(const PoolingPlan& plan, const Problem& problem,
                                    const InstructionSet& isa) {
  return std::make_unique<Pooling>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
