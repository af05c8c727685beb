#include "cpu/plan/staged_plan.h"

#include <algorithm>

#include "cpu/plan/plan.h"

namespace jaxpool::cpu {

StagedPlan::StagedPlan(const StagedProblem& problem, Machine machine, int64_t slab_bytes)
    : whole(problem.plain), prefetches(outgrows_caches(problem.plain)) {
  Geometry& geometry = whole.geometry;
  for (int a = kMaxAxes - 1; a >= 0; --a) {
    geometry.axes[a] = problem.padded(a);
    if (geometry.axes[a].size > 1 || geometry.axes[a].out > 1) banded_axis = a;
  }
  whole.source = whole.result = whole.offsets = nullptr;

  // What is divided or added to after the plain call must not have been rounded by it.
  const bool is_backward = whole.writes_input_shape();
  const bool divides = problem.has_per_window && whole.op != Op::kExtremumOffsets;
  const bool folds = is_backward && geometry != problem.plain.geometry;
  if ((divides || folds) && size_of(whole.dtype) < 4) whole.dtype = DType::kF32;

  const Axis& axis = geometry.axes[banded_axis];
  const int64_t image_bytes = geometry.in_pixels() * geometry.inner * size_of(whole.dtype);
  const int64_t results = is_backward ? problem.plain.geometry.axes[banded_axis].size : axis.out;
  // With few channels, a plain call is fastest if it has an image for each lane.
  const int lanes = machine.vector_bytes / std::max(size_of(whole.dtype), 2);
  const bool fills_lanes = geometry.inner < lanes && lanes * image_bytes <= kSlabSlack * slab_bytes;
  const int64_t unit = fills_lanes ? lanes : 1;
  images_per_task = lesser(geometry.outer, greater(1, slab_bytes / (unit * image_bytes)) * unit);

  is_global_sum = problem.has_mask && (geometry.inner == 1 || !problem.mask_has_channels) &&
                  (whole.op == Op::kSum || whole.op == Op::kSpread) && is_float(whole.dtype) &&
                  whole.activation == Activation::kNone &&
                  whole.divisor_rule == Divisor::kConstant && geometry == problem.plain.geometry &&
                  std::ranges::all_of(geometry.axes, &Axis::is_global);
  bands = 1;
  if (!is_global_sum && images_per_task == 1 && !axis.adaptive) {
    const int64_t halo = greater(axis.extent() - axis.stride, 0);
    const int64_t elements =
        std::max({slab_bytes / (image_bytes / axis.size), kMinBandInHalos * halo, axis.extent()});
    bands = std::clamp<int64_t>(axis.size / elements, 1, results);
  }
  band = ceil_div(results, bands);
  bands = ceil_div(results, band);
  tasks = ceil_div(geometry.outer, images_per_task) * bands;
  scratch_bytes =
      is_global_sum ? 16 * geometry.inner : (1 + divides) * images_per_task * image_bytes / bands;
}

Slab StagedPlan::slab(Run images, Run windows, Run elements) const {
  const Axis& axis = whole.geometry.axes[banded_axis];
  if (bands == 1) return {images, {0, axis.size}, {0, axis.out}};
  int64_t first = axis.start(windows.first);
  int64_t stop = axis.start(windows.first + windows.count - 1) + axis.extent();
  if (elements.count > 0) {
    first = lesser(first, elements.first);
    stop = greater(stop, elements.first + elements.count);
  }
  // At least one extent of elements, as fewer would change the base of the offsets.
  first = greater(0, lesser(first, axis.size - axis.extent()));
  stop = lesser(axis.size, greater(stop, axis.extent()));
  return {images, {first, stop - first}, windows};
}

Slab StagedPlan::slab_around(Run images, Run elements) const {
  const Axis& axis = whole.geometry.axes[banded_axis];
  const int64_t earliest = ceil_div(elements.first + axis.pad_low - axis.extent() + 1, axis.stride);
  const int64_t latest = floor_div(elements.first + elements.count - 1 + axis.pad_low, axis.stride);
  const int64_t first = std::clamp<int64_t>(earliest, 0, axis.out - 1);
  return slab(images, {first, std::clamp(latest, first, axis.out - 1) - first + 1}, elements);
}

Problem StagedPlan::plain_problem(const Slab& slab) const {
  Problem problem = whole;
  problem.geometry.outer = slab.images.count;
  if (Axis& axis = problem.geometry.axes[banded_axis]; bands > 1) {
    const int64_t begin = axis.start(slab.windows.first);
    const int64_t end = begin + (slab.windows.count - 1) * axis.stride + axis.extent();
    axis.pad_high =
        lesser(end, axis.size + axis.pad_high) - (slab.elements.first + slab.elements.count);
    axis.pad_low = slab.elements.first - begin;
    axis.size = slab.elements.count;
    axis.out = slab.windows.count;
  }
  problem.geometry = simplify(problem.geometry);
  return problem;
}

std::string to_string(const StagedPlan& staged, Machine machine) {
  if (staged.is_global_sum) return "masked global sum";
  const Run images{0, staged.images_per_task}, band{0, staged.band};
  const Problem problem =
      staged.plain_problem(staged.whole.writes_input_shape() ? staged.slab_around(images, band)
                                                             : staged.slab(images, band));
  return "staged in " + std::to_string(staged.tasks) +
         (staged.tasks == 1 ? " slab: " : " slabs, each: ") +
         to_string(plan(problem, narrowed_to_channels(problem, machine)), problem);
}

}  // namespace jaxpool::cpu
