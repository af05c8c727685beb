// Takes each tile through its load, the passes of the schedule, the activation and its store. Where
// lanes hold pieces, the tile is transposed before the passes and after the activation.
#include "cpu/ops/jobs.h"
#include "cpu/ops/passes/pipeline.h"
#include "cpu/ops/tile_prefetch.h"
#include "cpu/ops/transformer.h"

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
        transformer_(this->problem, plan.schedule.problem, isa),
        transposes_(plan.schedule.vectorization == Vectorization::kPieces),
        prefetches_(plan.prefetches),
        bypasses_caches_(plan.bypasses_caches) {}

  int64_t task_count() const override { return tiling_.count(); }
  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    const Tile tile = tiling_[task];
    if (tile.pieces.count == 0) return;
    transformer_.produce(tiling_, tile, [&](const Tile& part, char* buffer) {
      reduce(part, buffer, prefetches_ && &part == &tile ? task + 1 : 0, state);
    });
  }

 private:
  // Into `buffer`, unless that is null. On the way it fetches the task `next`, unless that is 0.
  void reduce(const Tile& tile, char* buffer, int64_t next, State& state) const {
    Pipeline& pipeline = state.pipeline;
    if (tile.signature != state.signature) pipeline.plan(inputs_, tile);
    state.signature = tile.signature;
    char* scratch = pipeline.scratch.data();
    const bool bypasses = bypasses_caches_ && inputs_.schedule.writes_whole_lines(tile);
    const Caching caching = bypasses ? Caching::kBypass : Caching::kKeep;
    Prefetcher prefetcher;
    if (next) {
      prefetcher = state.prefetch.plan(
          problem, inputs_.schedule.problem, tile, tiling_[next],
          {reads_in_order(), pipeline.prefetch_steps, pipeline.reading_steps, caching});
    }

    // The source, the result and the offsets: the call's own, or buffers in their place.
    const int bytes = size_of(problem.dtype), offset_bytes = size_of(problem.offset_dtype);
    const bool reads_offsets = problem.algebra().follows_offsets();
    char* loaded = problem.load ? scratch + pipeline.loaded_source : nullptr;
    char* loaded_offsets = loaded && reads_offsets ? scratch + pipeline.loaded_offsets : nullptr;
    char* const buffers[] = {loaded, buffer, loaded_offsets};
    const Dims &source_pitches = pipeline.given_source_pitches,
               &result_pitches = pipeline.given_result_pitches;
    const TiledArray arrays[] = {{problem.source, bytes, true, source_pitches},
                                 {problem.result, bytes, false, result_pitches},
                                 {problem.offsets, offset_bytes, reads_offsets,
                                  reads_offsets ? source_pitches : result_pitches}};
    if (loaded && !pipeline.streams) transformer_.load(tile, {loaded, loaded_offsets}, prefetcher);

    char* ends[3] = {};
    const int64_t transposed[] = {pipeline.transposed_source, pipeline.transposed_result,
                                  pipeline.transposed_offsets};
    for (int i = 0; i < 3; ++i) {
      const TiledArray& array = arrays[i];
      if (i == 2 && !array.data) continue;
      ends[i] = transposes_  ? scratch + transposed[i]
                : buffers[i] ? buffers[i]
                             : advanced(array.data, array.origin(tile, 0), array.bytes);
      if (transposes_ && array.is_read) transpose(array, buffers[i], tile, ends[i], prefetcher);
    }
    const char* source_end =
        loaded ? advanced(loaded, volume(pipeline.chunk), bytes)
               : advanced(problem.source, problem.geometry.outer * source_pitches[0], bytes);
    const Operands operands{reduction_for(ends[0], pipeline),
                            {ends[0], reads_offsets ? ends[2] : nullptr},
                            {ends[1], reads_offsets ? nullptr : ends[2]},
                            offset_bytes,
                            problem.dtype,
                            problem.minimum,
                            nullptr,
                            source_end,
                            &prefetcher,
                            transposes_ ? Caching::kKeep : caching};
    if (pipeline.streams) stream(tile, pipeline, operands, scratch);
    for (int i = pipeline.streams; i < pipeline.pass_count; ++i) pipeline.run(i, operands, scratch);
    if (problem.activation != Activation::kNone) {
      const auto activate = isa.conversions(problem.dtype).activate;
      for_each_run(pipeline.result_shape, pipeline.result_pitches,
                   [&](int64_t at, int64_t, int64_t count) {
                     activate(problem.activation, advanced(ends[1], at, bytes),
                              advanced(ends[2], at, offset_bytes), offset_bytes, count);
                   });
    }
    for (int i = 1; i < 3 && transposes_; ++i) {
      if (ends[i] && !arrays[i].is_read)
        transpose(arrays[i], buffers[i], tile, ends[i], prefetcher,
                  i == 1 ? caching : Caching::kKeep);
    }
    if (bypasses) finish_bypassing();
  }

  // The load and the first pass, a chunk at a time.
  void stream(const Tile& tile, const Pipeline& pipeline, const Operands& operands,
              char* scratch) const {
    const Dims shape = tile.source_shape(), corner = tile.corner(0, &Tile::Band::sources);
    const Dims& chunk = pipeline.chunk;
    for (Dims next{}; next[0] < shape[0]; next[0] += chunk[0]) {
      for (next[1] = 0; next[1] < shape[1]; next[1] += chunk[1]) {
        for (next[2] = 0; next[2] < shape[2]; next[2] += chunk[2]) {
          Dims at, first;
          for (int dim = 0; dim < kDims; ++dim) {
            at[dim] = lesser(next[dim], shape[dim] - chunk[dim]),
            first[dim] = corner[dim] + at[dim];
          }
          transformer_.load({first, chunk}, operands.source, *operands.prefetcher);
          pipeline.run(0, operands, scratch, at);
        }
      }
    }
  }

  // Into scratch if the array is read, and otherwise out of it. Spare lanes repeat the last piece.
  void transpose(const TiledArray& array, char* buffer, const Tile& tile, void* transposed,
                 Prefetcher& prefetcher, Caching caching = Caching::kKeep) const {
    const int lanes = inputs_.schedule.layout.lanes;
    const Transposes kernels = isa.transposes(array.bytes, lanes);
    Dims piece_shape = array.shape(tile);
    piece_shape[0] = 1;
    void* data = buffer ? buffer : const_cast<void*>(array.data);
    const int64_t corner = buffer ? 0 : array.origin(tile, 0), image = array.pitches[0];
    for (int64_t first = 0; first < tile.pieces.count; first += lanes) {
      int64_t rows[kMaxLanes];
      for (int lane = 0; lane < lanes; ++lane) {
        const int64_t piece = lesser(first + lane, tile.pieces.count - 1);
        rows[lane] =
            buffer || tile.is_evenly_spaced() ? corner + piece * image : array.origin(tile, piece);
      }
      for_each_run(piece_shape, array.pitches, [&](int64_t at, int64_t rank, int64_t count) {
        char* vectors =
            advanced(transposed, first * volume(piece_shape) + rank * lanes, array.bytes);
        array.is_read ? kernels.transpose_in(data, rows, at, vectors, count, prefetcher)
                      : kernels.transpose_out(data, rows, at, vectors, count, prefetcher, caching);
      });
    }
  }

  const Reduction* reduction_for(const char* source, const Pipeline& pipeline) const {
    const Reduction& general = inputs_.kernels.reduction;
    if (!inputs_.schedule.screens_tiles || pipeline.streams || !general.ordinary) return &general;
    // A larger tile would come from memory twice.
    bool is_ordinary = volume(pipeline.source_shape) * size_of(problem.dtype) <= kMaxFetchedBytes;
    for_each_run(
        pipeline.source_shape, pipeline.source_pitches, [&](int64_t at, int64_t, int64_t count) {
          is_ordinary = is_ordinary &&
                        general.is_ordinary(advanced(source, at, size_of(problem.dtype)), count);
        });
    return is_ordinary ? general.ordinary : &general;
  }

  bool reads_in_order() const {
    if (has_prologue(problem)) return true;
    const Pass& first = inputs_.schedule.passes[0];
    const bool goes_down_columns = !first.pools(kLastAxis) && first.method == Method::kScan;
    return !transposes_ && !problem.load && !goes_down_columns && !inputs_.schedule.screens_tiles;
  }

  const Tiling tiling_;
  const PipelineInputs inputs_;
  const Transformer transformer_;
  const bool transposes_;  // whole tiles
  const bool prefetches_, bypasses_caches_;
};

}  // namespace

std::unique_ptr<WindowJob> make_job(const PoolingPlan& plan, const Problem& problem,
                                    const InstructionSet& isa) {
  return std::make_unique<Pooling>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
