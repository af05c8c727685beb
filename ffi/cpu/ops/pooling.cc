// Takes each tile through a pipeline: transposes in, the passes, the activation, transposes out.
#include "cpu/ops/jobs.h"
#include "cpu/plan/pipeline.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {
namespace {

// One of the call's arrays, and whether it is shaped like the source or like the result.
struct Array {
  const void* data;
  int bytes;
  int64_t IndexPair::* side;

  bool is_read() const { return side == &IndexPair::source; }
};

class Pooling : public WindowJob {
 public:
  struct State {
    Tile::Signature signature;
    Pipeline pipeline;
    std::vector<Prefetcher::Bytes> wanted;
  };

  Pooling(const PoolingPlan& plan, const Problem& problem, const InstructionSet& isa)
      : WindowJob(problem, isa), plan_(plan), kernels_(isa.reduction(problem.op, problem.dtype)) {}

  int64_t task_count() const override { return plan_.tiling.count(); }
  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    const Tile tile = plan_.tiling[task];
    if (tile.pieces.count == 0) return;
    Pipeline& pipeline = state.pipeline;
    if (tile.signature != state.signature) pipeline.plan(problem, plan_, kernels_, tile);
    state.signature = tile.signature;
    char* scratch = pipeline.scratch.data();

    const int bytes = size_of(problem.dtype), offset_bytes = size_of(problem.offset_dtype);
    const Array arrays[] = {{problem.source, bytes, &IndexPair::source},
                            {problem.result, bytes, &IndexPair::result},
                            {problem.offsets, offset_bytes,
                             problem.op == Op::kScatter ? &IndexPair::source : &IndexPair::result}};
    Prefetcher prefetcher;
    if (plan_.steps[0].method != PassSpec::kWalk && task_count() > 1) {
      prefetcher = plan_prefetch(arrays, tile, task, state);
    }

    char* ends[3] = {};
    const int64_t staged[] = {pipeline.staged_source, pipeline.staged_result,
                              pipeline.staged_offsets};
    for (int i = 0; i < 3; ++i) {
      const Array& array = arrays[i];
      if (!plan_.transposes) {
        ends[i] = advanced(array.data, origin(array, tile, 0), array.bytes);
      } else if (i < 2 || array.data) {
        ends[i] = scratch + staged[i];
        if (array.is_read()) transpose(array, tile, ends[i], prefetcher);
      }
    }
    const int64_t source_size = problem.geometry.outer * plan_.source_pitches[0];
    pipeline.run({ends[0], ends[1], ends[2], offset_bytes, problem.dtype, problem.minimum, nullptr,
                  advanced(problem.source, source_size, bytes), &prefetcher},
                 scratch);
    if (problem.activation != Activation::kNone) {
      const auto activate = isa.conversions(problem.dtype).activate;
      const PassSpec& last = pipeline.last();
      for_each_run(last.shape, last.result_pitches, [&](int64_t at, int64_t, int64_t count) {
        activate(problem.activation, advanced(ends[1], at, bytes),
                 advanced(ends[2], at, offset_bytes), offset_bytes, count);
      });
    }
    for (int i = 1; i < 3 && plan_.transposes; ++i) {
      if (ends[i] && !arrays[i].is_read()) transpose(arrays[i], tile, ends[i], prefetcher);
    }
  }

 private:
  static Dims shape(const Array& array, const Tile& tile) {
    return array.is_read() ? tile.source_shape() : tile.result_shape();
  }
  const Dims& pitches(const Array& array) const {
    return array.is_read() ? plan_.source_pitches : plan_.result_pitches;
  }
  int64_t origin(const Array& array, const Tile& tile, int64_t piece) const {
    return tile.origin(piece, plan_.source_pitches, plan_.result_pitches).*array.side;
  }

  // Into scratch if the array is read, and otherwise out of it. Spare lanes repeat the last piece.
  void transpose(const Array& array, const Tile& tile, void* staged, Prefetcher& prefetcher) const {
    const int lanes = plan_.layout.lanes;
    const Transposes kernels = isa.transposes(array.bytes, lanes);
    Dims piece_shape = shape(array, tile);
    piece_shape[0] = 1;
    const int64_t corner = origin(array, tile, 0), image = pitches(array)[0];
    for (int64_t first = 0; first < tile.pieces.count; first += lanes) {
      int64_t rows[kMaxLanes];
      for (int lane = 0; lane < lanes; ++lane) {
        const int64_t piece = lesser(first + lane, tile.pieces.count - 1);
        rows[lane] = tile.is_evenly_spaced() ? corner + piece * image : origin(array, tile, piece);
      }
      for_each_run(piece_shape, pitches(array), [&](int64_t at, int64_t rank, int64_t count) {
        char* vectors = advanced(staged, first * volume(piece_shape) + rank * lanes, array.bytes);
        array.is_read() ? kernels.transpose_in(array.data, rows, at, vectors, count, prefetcher)
                        : kernels.transpose_out(const_cast<void*>(array.data), rows, at, vectors,
                                                count, prefetcher);
      });
    }
  }

  // What this tile will write, and then what the next will read. A tile that is read in place is
  // read in order, so there the fetching keeps a fixed lead, which starts within this tile.
  Prefetcher plan_prefetch(const Array (&arrays)[3], const Tile& tile, int64_t task,
                           State& state) const {
    auto& wanted = state.wanted;
    wanted.clear();
    int64_t total = 0;
    // The tile's elements from rank `first` to `end`.
    const auto want = [&](const Array& array, const Tile& tile, int64_t first, int64_t end) {
      Dims box = shape(array, tile);
      const bool is_in_order = array.is_read() && !plan_.transposes;
      if (!array.data || first >= volume(box)) return;
      if (!is_in_order && volume(box) * array.bytes > kMaxFetchedBytes) return;
      const int64_t boxes = tile.is_evenly_spaced() ? 1 : std::exchange(box[0], 1);
      for (int64_t piece = 0; piece < boxes; ++piece) {
        const auto corner =
            uintptr_t(advanced(array.data, origin(array, tile, piece), array.bytes));
        for_each_run(box, pitches(array), [&](int64_t at, int64_t rank, int64_t count) {
          const int64_t from = greater(0, first - rank), to = lesser(count, end - rank);
          if (from >= to) return;
          wanted.push_back(
              {(corner + (at + from) * array.bytes) & -64, corner + (at + to) * array.bytes});
          total += (to - from) * array.bytes;
        });
      }
    };
    const Tile next = plan_.tiling[task + 1];
    const int64_t lead = plan_.transposes ? INT64_MAX : kLeadBytes / arrays[0].bytes;
    for (const Array& array : arrays) want(array, tile, array.is_read() ? lead : 0, INT64_MAX);
    for (const Array& array : arrays) {
      if (array.is_read()) want(array, next, 0, lead);
    }
    // The first pass does all the reading, and must not overtake the fetching.
    const int64_t ahead = greater(0, volume(tile.source_shape()) - lead / 2) * arrays[0].bytes;
    const int64_t pace = greater(ceil_div(total, greater(1, state.pipeline.steps)),
                                 ahead / greater(1, state.pipeline.reading_steps));
    return {{}, wanted.data(), wanted.data() + wanted.size(), pace};
  }

  const PoolingPlan plan_;
  const Reduction& kernels_;
};

}  // namespace

std::unique_ptr<WindowJob> make_job(const PoolingPlan& plan, const Problem& problem,
                                    const InstructionSet& isa) {
  return std::make_unique<Pooling>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
