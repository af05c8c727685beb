#include "common/regions.h"

#include <algorithm>
#include <vector>

namespace jaxpool {
namespace {

using Shape = std::span<const int64_t>;

int64_t volume(Shape shape) {
  int64_t product = 1, bound = 1;
  for (const int64_t size : shape) {
    bound = checked_product(bound, greater(1, size));
    product *= size;
  }
  return product;
}

// Whether two arrays of values differ only in their count, their height and their width.
bool have_same_channels(Shape a, Shape b, const RegionFamily::Attributes& attributes) {
  if (a.size() != b.size()) return false;
  for (int64_t dim = 0; dim < std::ssize(a); ++dim) {
    const bool is_own = dim == attributes.batch_rank || dim == attributes.first_axis ||
                        dim == attributes.first_axis + 1;
    if (!is_own && a[dim] != b[dim]) return false;
  }
  return true;
}

void read_size(Shape shape, int64_t first_axis, int (&size)[2]) {
  for (const int which : {0, 1}) {
    require_within("a height or a width", shape[first_axis + which], 1, kMaxRegionSize);
    size[which] = int(shape[first_axis + which]);
  }
}

void check_boxes(const RegionProblem& problem, Shape leading, const Buffer& shapes,
                 const Buffer& maps) {
  require(maps.dtype == DType::kI32 && std::ranges::equal(maps.shape, leading),
          "maps must hold an int32 for each box");
  std::vector<int64_t> wanted(leading.begin(), leading.end());
  if (problem.is_sampled()) {
    wanted.push_back(4);
    const DType real = problem.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
    require(shapes.dtype == real && std::ranges::equal(shapes.shape, wanted),
            "rectangles must hold four float32 for each box, or float64 with such values");
  } else {
    wanted.insert(wanted.end(), {problem.out[0] + problem.out[1], 2});
    require(shapes.dtype == DType::kI32 && std::ranges::equal(shapes.shape, wanted),
            "edges must hold two int32 for each row and column of bins");
  }
}

}  // namespace

RegionProblem RegionFamily::describe(RegionOp op, const Attributes& attributes,
                                     std::span<const Buffer> operands,
                                     std::span<const Buffer> results) {
  const Operation<RegionOp>& row = operation(op);
  const int64_t level_count = op == RegionOp::kAlign ? std::ssize(operands) - 2 : 1;
  require_within("the number of levels", level_count, 1, kMaxLevels);
  for (int64_t level = 0; level < level_count; ++level) {
    std::vector<Buffer> own(operands.begin() + level_count - 1, operands.end());
    if (level > 0) own[0] = operands[level - 1];
    check_buffers(row, own, results);
  }

  const bool is_backward = row.direction == Direction::kBackward;
  const Buffer& y = is_backward ? operands[0] : results[0];
  const auto levels = is_backward ? results : operands.first(level_count);
  const auto [batch_rank, first_axis, sampling_ratio] = attributes;
  require_within("first_axis", first_axis, 1, std::ssize(y.shape) - 2);
  require_within("batch_rank", batch_rank, 0, first_axis - 1);
  require_within("sampling_ratio", sampling_ratio, 0, kMaxSamplingRatio);
  volume(y.shape);

  RegionProblem problem{};
  problem.op = op;
  problem.dtype = y.dtype;
  problem.batch = volume(y.shape.first(batch_rank));
  problem.boxes = y.shape[batch_rank];
  problem.planes = volume(y.shape.first(first_axis).subspan(batch_rank + 1));
  problem.inner = volume(y.shape.subspan(first_axis + 2));
  problem.sampling_ratio = int(sampling_ratio);
  problem.y = y.data;
  read_size(y.shape, first_axis, problem.out);
  require_within("the number of boxes", problem.boxes, 0, kSizeLimit - 1);

  for (const Buffer& x : levels) {
    std::vector<int64_t> shape(x.shape.begin(), x.shape.end());
    if (shape.size() + 1 == y.shape.size()) shape.insert(shape.begin() + batch_rank, 1);
    require(have_same_channels(shape, y.shape, attributes),
            "levels and results must have the same batch and channels");
    volume(shape);
    if (problem.level_count == 0) problem.images = shape[batch_rank];
    require(shape[batch_rank] == problem.images, "all levels must have as many images");
    RegionProblem::Level& level = problem.levels[problem.level_count++];
    level.data = x.data;
    read_size(shape, first_axis, level.size);
    require(level.pixels() < kSizeLimit, "indices would not fit int32");
  }
  require_within("the number of images", problem.images, 1, (kSizeLimit - 1) / level_count);

  if (row.uses(Content::kIndices)) {
    const Buffer& indices = results.size() > 1 ? results[1] : operands[1];
    require(std::ranges::equal(indices.shape, y.shape), "there must be an index for each bin");
    problem.indices = static_cast<int32_t*>(indices.data);
  }
  const Buffer &shapes = operands[operands.size() - 2], &maps = operands.back();
  check_boxes(problem, y.shape.first(batch_rank + 1), shapes, maps);
  problem.shapes = shapes.data;
  problem.maps = static_cast<const int32_t*>(maps.data);
  return problem;
}

}  // namespace jaxpool
