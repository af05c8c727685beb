// From bins to a map. A task owns a tile of it, and adds up what the boxes give that tile, in their
// order. So no thread's timing can reach the result.
#include <algorithm>
#include <cstring>
#include <span>

#include "cpu/ops/region_job.h"
#include "cpu/plan/layout.h"
#include "cpu/runtime/scratch.h"

namespace jaxpool::cpu {
namespace {

class RegionBackward : public RegionJob {
 public:
  RegionBackward(const RegionPlan& plan, const RegionProblem& problem, const InstructionSet& isa)
      : RegionJob(plan, problem, isa),
        level_(problem.levels[0]),
        tiles_{ceil_div(level_.size[0], plan.tile[0]), ceil_div(level_.size[1], plan.tile[1])},
        planes_(plan.transposes ? 1 : problem.planes),
        narrow_(isa.conversions(problem.dtype).narrow) {}

  int64_t task_count() const override {
    return problem_.batch * problem_.images * planes_ * plan_.channel_blocks * tiles_[0] *
           tiles_[1];
  }
  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  // Sums are [rows, columns, channels], or if transposed [rows, vectors, columns, lanes].
  void run(int64_t task, State& state) const {
    const Tile tile = tile_of(task);
    const int64_t lanes = plan_.lanes, channels = ceil_div(tile.channels, lanes) * lanes;
    const int64_t columns = tile.area[1].count();
    const int64_t transposed = plan_.transposes ? problem_.bins() * channels : 0;
    const int64_t sum_bytes = tile.area.pixels() * channels * plan_.sum_bytes;
    Scratch scratch;
    const int64_t sums_at = scratch.claim(sum_bytes),
                  values_at = scratch.claim(transposed * bytes_);
    const int64_t indices_at = scratch.claim(problem_.indices ? transposed * 4 : 0);
    char* memory = scratch.data();

    RegionOperands operands{};
    operands.x = std::memset(memory + sums_at, 0, sum_bytes);
    if (plan_.transposes) {
      operands.source_end = advanced(memory + values_at, transposed, bytes_);
      operands.channels = channels;
      operands.x_vector_pitch = columns * lanes;
      place_bins(operands, memory + values_at, memory + indices_at);
    } else {
      operands.source_end = advanced(problem_.y, problem_.y_elements(), bytes_);
      operands.channels = tile.channels;
      operands.x_vector_pitch = lanes;
    }
    const int64_t pitches[] = {columns * channels, plan_.transposes ? lanes : channels};

    const auto first_box = std::ranges::lower_bound(boxes_, tile.image, {}, &Box::image);
    for (const Box& box : std::span(first_box, boxes_.end())) {
      if (box.image != tile.image || box.area[0].first >= tile.area[0].stop) break;
      if (box.area.within(tile.area).pixels() == 0) continue;
      find_taps(box, tile.area, pitches, state, operands);
      if (plan_.transposes) {
        const int64_t first = int64_t{operands.rows.first} * problem_.out[1];
        const int64_t count = int64_t{operands.rows.stop} * problem_.out[1] - first;
        transpose_bins(Way::kIn, problem_.y, bytes_, box, tile.channel, operands.y, first, count);
        transpose_bins(Way::kIn, problem_.indices, 4, box, tile.channel, operands.indices, first,
                       count);
      } else {
        place_bins(operands, box, tile.plane, tile.channel);
      }
      kernel_(operands);
    }
    plan_.transposes ? write_transposed(tile, operands.x, channels)
                     : write_in_place(tile, operands.x, channels);
  }

 private:
  struct Tile {
    int64_t image, plane, channel, channels;  // if transposed, the channels are planes
    Area area;
  };

  Tile tile_of(int64_t task) const {
    const auto pop = [&](int64_t base) { return std::exchange(task, task / base) % base; };
    Tile tile{};
    for (const int which : {1, 0}) {
      const int first = int(pop(tiles_[which])) * plan_.tile[which];
      tile.area[which] = {first, std::min(first + plan_.tile[which], level_.size[which])};
    }
    tile.channel = pop(plan_.channel_blocks) * plan_.channels;
    const int64_t all = plan_.transposes ? problem_.planes : problem_.inner;
    tile.channels = lesser(plan_.channels, all - tile.channel);
    tile.plane = pop(planes_);
    tile.image = task;
    return tile;
  }

  void write_in_place(const Tile& tile, const void* sums, int64_t pitch) const {
    const Interval rows = tile.area[0], columns = tile.area[1];
    const int64_t inner = problem_.inner,
                  first = (tile.image * planes_ + tile.plane) * level_.pixels();
    const int64_t run = pitch == inner && tile.channels == inner ? columns.count() : 1;
    for (int64_t row = rows.first; row < rows.stop; ++row) {
      for (int64_t column = columns.first; column < columns.stop; column += run) {
        const int64_t at = (first + row * level_.size[1] + column) * inner + tile.channel;
        narrow_(sums, advanced(level_.data, at, bytes_), run * tile.channels);
        sums = advanced(sums, run * pitch, plan_.sum_bytes);
      }
    }
  }

  void write_transposed(const Tile& tile, void* sums, int64_t channels) const {
    const Interval rows = tile.area[0], columns = tile.area[1];
    if (bytes_ < plan_.sum_bytes) narrow_(sums, sums, tile.area.pixels() * channels);
    for (int64_t plane = 0; plane < tile.channels; plane += plan_.lanes) {
      const int64_t first = (tile.image * problem_.planes + tile.channel + plane) * level_.pixels();
      for (int64_t row = rows.first; row < rows.stop; ++row) {
        const int64_t from = ((row - rows.first) * channels + plane) * columns.count();
        transpose(Way::kOut, level_.data, bytes_, first + row * level_.size[1] + columns.first,
                  tile.channels - plane, level_.pixels(), advanced(sums, from, bytes_),
                  columns.count());
      }
    }
  }

  const RegionProblem::Level level_;
  const int64_t tiles_[2], planes_;
  void (*const narrow_)(const void* sums, void* elements, int64_t count);
};

}  // namespace

std::unique_ptr<Job> make_backward_job(const RegionPlan& plan, const RegionProblem& problem,
                                       const InstructionSet& isa) {
  return std::make_unique<RegionBackward>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
