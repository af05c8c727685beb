#include "cpu/ops/region_job.h"

#include <algorithm>
#include <tuple>

#include "cpu/plan/layout.h"

namespace jaxpool::cpu {

template <class Use>
void RegionJob::with_axis(const Box& box, int which, Use use) const {
  const int size = problem_.levels[box.level].size[which];
  if (!problem_.is_sampled()) {
    use(problem_.axis<BinnedAxis>(box.number, which, size));
  } else if (problem_.dtype == DType::kF64) {
    use(problem_.axis<SampledAxis<double>>(box.number, which, size));
  } else {
    use(problem_.axis<SampledAxis<float>>(box.number, which, size));
  }
}

RegionJob::RegionJob(const RegionPlan& plan, const RegionProblem& problem,
                     const InstructionSet& isa)
    : plan_(plan),
      problem_(problem),
      isa_(isa),
      kernel_(isa.region_kernel(problem.op, problem.dtype)),
      bytes_(size_of(problem.dtype)) {
  for (int64_t number = 0; number < problem.batch * problem.boxes; ++number) {
    Box box{number, number / problem.boxes * problem.images, 0, {}};
    const int64_t map = problem.maps[number];
    if (map >= 0 && map < problem.level_count * problem.images) {
      box.image += map % problem.images;
      box.level = int(map / problem.images);
      for (const int which : {0, 1}) {
        with_axis(box, which, [&](const auto& axis) { box.area[which] = axis.pixels(); });
      }
    }
    if (box.area.pixels() == 0) box.area = {};
    if (box.area.pixels() > 0 || !problem.is_backward()) boxes_.push_back(box);
  }
  std::ranges::sort(boxes_, {}, [](const Box& box) {
    return std::tuple(box.image, box.level, box.area[0].first, box.number);
  });
}

void RegionJob::find_taps(const Box& box, const Area& area, const int64_t (&pitches)[2],
                          State& state, RegionOperands& operands) const {
  const int index_pitches[] = {problem_.levels[box.level].size[1], 1};
  for (const int which : {0, 1}) {
    auto& taps = state.taps[which];
    auto& starts = state.starts[which];
    const Interval wanted = box.area[which].within(area[which]);
    const auto add = [&](int pixel, double weight) {
      if (!wanted.holds(pixel)) return;
      // Neighbouring samples share pixels, in whichever direction the box runs.
      const int index = pixel * index_pitches[which];
      auto tap = taps.end() - lesser(3, std::ssize(taps) - starts.back());
      while (tap != taps.end() && tap->index != index) ++tap;
      if (tap == taps.end()) {
        tap = taps.insert(tap, {(pixel - area[which].first) * pitches[which], index, 0, 0});
      }
      tap->exact_weight += weight;
      tap->weight = float(tap->exact_weight);
    };
    taps.clear();
    starts.assign(1, 0);
    with_axis(box, which, [&](const auto& axis) {
      for (int bin = 0; bin < problem_.out[which]; ++bin) {
        if (wanted.count() > 0) axis.for_each_tap(bin, add);
        starts.push_back(std::ssize(taps));
      }
    });
    BinTaps bins{taps.data(), starts.data(), 0, problem_.out[which]};
    if (problem_.is_backward()) {
      while (bins.first < bins.stop && starts[bins.first + 1] == 0) ++bins.first;
      while (bins.first < bins.stop && starts[bins.stop - 1] == starts.back()) --bins.stop;
    }
    (which == 0 ? operands.rows : operands.columns) = bins;
  }
}

void RegionJob::transpose(Way way, void* array, int bytes, int64_t at, int64_t planes,
                          int64_t pitch, void* vectors, int64_t count) const {
  int64_t rows[kMaxLanes];
  for (int lane = 0; lane < plan_.lanes; ++lane) rows[lane] = lesser(lane, planes - 1) * pitch;
  const Transposes kernels = isa_.transposes(bytes, plan_.lanes);
  Prefetcher nothing;
  way == Way::kIn ? kernels.transpose_in(array, rows, at, vectors, count, nothing)
                  : kernels.transpose_out(array, rows, at, vectors, count, nothing, Caching::kKeep);
}

void RegionJob::transpose_bins(Way way, void* array, int bytes, const Box& box, int64_t first_plane,
                               void* vectors, int64_t first_bin, int64_t bins) const {
  if (!array) return;
  const int64_t planes = lesser(plan_.channels, problem_.planes - first_plane);
  const int64_t all = problem_.bins();
  for (int64_t plane = 0; plane < planes; plane += plan_.lanes) {
    const int64_t at = (box.number * problem_.planes + first_plane + plane) * all + first_bin;
    char* own = advanced(vectors, plane * all + first_bin * plan_.lanes, bytes);
    transpose(way, array, bytes, at, planes - plane, all, own, bins);
  }
}

void RegionJob::place_bins(RegionOperands& operands, const Box& box, int64_t plane,
                           int64_t channel) const {
  const int64_t inner = problem_.inner;
  const int64_t at = (box.number * problem_.planes + plane) * problem_.bins() * inner + channel;
  operands.y = advanced(problem_.y, at, bytes_);
  operands.indices = problem_.indices ? problem_.indices + at : nullptr;
  operands.y_vector_pitch = plan_.lanes;
  operands.y_row_pitch = problem_.out[1] * inner;
  operands.y_column_pitch = inner;
}

void RegionJob::place_bins(RegionOperands& operands, void* values, void* indices) const {
  operands.y = values;
  operands.indices = static_cast<int32_t*>(indices);
  operands.y_vector_pitch = problem_.bins() * plan_.lanes;
  operands.y_row_pitch = int64_t{problem_.out[1]} * plan_.lanes;
  operands.y_column_pitch = plan_.lanes;
}

}  // namespace jaxpool::cpu
