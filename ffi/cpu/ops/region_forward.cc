// From maps to bins. A task takes a group of boxes that read the same map.
#include <span>

#include "cpu/ops/region_job.h"
#include "cpu/plan/layout.h"
#include "cpu/runtime/scratch.h"

namespace jaxpool::cpu {
namespace {

class RegionForward : public RegionJob {
 public:
  RegionForward(const RegionPlan& plan, const RegionProblem& problem, const InstructionSet& isa)
      : RegionJob(plan, problem, isa) {
    const int64_t box_elements = problem.planes * problem.bins() * problem.inner;
    const size_t limit =
        plan.transposes ? kMaxTransposedBoxes : ceil_div(kTaskElements, box_elements);
    for (std::span<const Box> rest = boxes_; !rest.empty();) {
      const auto is_elsewhere = [&](const Box& box) {
        return box.image != rest[0].image || box.level != rest[0].level;
      };
      const auto some = rest.first(std::min(limit, rest.size()));
      const std::span group(some.begin(), std::ranges::find_if(some, is_elsewhere));
      add_group(group);
      rest = rest.subspan(group.size());
    }
  }

  int64_t task_count() const override { return std::ssize(groups_) * plan_.channel_blocks; }
  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    const Group& group = groups_[task / plan_.channel_blocks];
    plan_.transposes ? run_transposed(group, task % plan_.channel_blocks * plan_.channels, state)
                     : run_in_place(group, state);
  }

 private:
  struct Group {
    std::span<const Box> boxes;
    Area area;
  };

  // Boxes share what is transposed for them, unless they leave much of it unread.
  void add_group(std::span<const Box> boxes) {
    Area around{};
    int64_t pixels = 0;
    for (const Box& box : boxes) {
      if (box.area.pixels() == 0) continue;
      if (pixels == 0) around = box.area;
      pixels += box.area.pixels();
      for (const int which : {0, 1}) {
        around[which] = {std::min(around[which].first, box.area[which].first),
                         std::max(around[which].stop, box.area[which].stop)};
      }
    }
    if (!plan_.transposes || kLoneBoxCost * pixels >= around.pixels()) {
      groups_.push_back({boxes, around});
    } else {
      for (const Box& box : boxes) groups_.push_back({{&box, 1}, box.area});
    }
  }

  void run_in_place(const Group& group, State& state) const {
    const RegionProblem::Level& level = problem_.levels[group.boxes[0].level];
    const Area image{{{{0, level.size[0]}, {0, level.size[1]}}}};
    const int64_t inner = problem_.inner, plane_elements = level.pixels() * inner;
    const int64_t planes = problem_.batch * problem_.images * problem_.planes;
    RegionOperands operands{};
    operands.source_end = advanced(level.data, planes * plane_elements, bytes_);
    operands.channels = inner;
    operands.x_vector_pitch = plan_.lanes;
    for (const Box& box : group.boxes) {
      find_taps(box, image, {level.size[1] * inner, inner}, state, operands);
      for (int64_t plane = 0; plane < problem_.planes; ++plane) {
        const int64_t at = (box.image * problem_.planes + plane) * plane_elements;
        operands.x = advanced(level.data, at, bytes_);
        place_bins(operands, box, plane, 0);
        kernel_(operands);
      }
    }
  }

  // The group's pixels lie in scratch as [rows, vectors, columns, lanes].
  void run_transposed(const Group& group, int64_t first_plane, State& state) const {
    const RegionProblem::Level& level = problem_.levels[group.boxes[0].level];
    const Interval rows = group.area[0], columns = group.area[1];
    const int64_t planes = lesser(plan_.channels, problem_.planes - first_plane);
    const int64_t lanes = plan_.lanes, channels = ceil_div(planes, lanes) * lanes;
    const int64_t row_pitch = columns.count() * channels, bins = problem_.bins();
    Scratch scratch;
    const int64_t values_at = scratch.claim(bins * channels * bytes_);
    const int64_t indices_at = scratch.claim(problem_.indices ? bins * channels * 4 : 0);
    const int64_t pixels_at = scratch.claim(rows.count() * row_pitch * bytes_);
    char* memory = scratch.data();

    RegionOperands operands{};
    operands.x = memory + pixels_at;
    operands.source_end = advanced(operands.x, rows.count() * row_pitch, bytes_);
    operands.channels = channels;
    operands.x_vector_pitch = columns.count() * lanes;
    place_bins(operands, memory + values_at, memory + indices_at);

    for (int64_t plane = 0; plane < planes; plane += lanes) {
      const int64_t first = group.boxes[0].image * problem_.planes + first_plane + plane;
      for (int64_t row = rows.first; row < rows.stop; ++row) {
        const int64_t from = first * level.pixels() + row * level.size[1] + columns.first;
        const int64_t to = (row - rows.first) * row_pitch + plane * columns.count();
        transpose(Way::kIn, level.data, bytes_, from, planes - plane, level.pixels(),
                  advanced(operands.x, to, bytes_), columns.count());
      }
    }
    for (const Box& box : group.boxes) {
      const auto move = [&](Way way, void* array, int bytes, void* vectors) {
        transpose_bins(way, array, bytes, box, first_plane, vectors, 0, bins);
      };
      const bool reads_indices = problem_.op == RegionOp::kGather;
      if (reads_indices) move(Way::kIn, problem_.indices, 4, operands.indices);
      find_taps(box, group.area, {row_pitch, lanes}, state, operands);
      kernel_(operands);
      move(Way::kOut, problem_.y, bytes_, operands.y);
      if (!reads_indices) move(Way::kOut, problem_.indices, 4, operands.indices);
    }
  }

  std::vector<Group> groups_;
};

}  // namespace

std::unique_ptr<Job> make_forward_job(const RegionPlan& plan, const RegionProblem& problem,
                                      const InstructionSet& isa) {
  return std::make_unique<RegionForward>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
