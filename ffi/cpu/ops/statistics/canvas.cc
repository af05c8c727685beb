#include "cpu/ops/statistics/canvas.h"

#include <cstring>

#include "cpu/runtime/scratch.h"
#include "cpu/statistic_tuning.h"

namespace jaxpool::cpu {
namespace {

// Takes out of a grid the dimensions that are contiguous in an array too, and returns their size.
int64_t extract_shared_run(Grid& grid, const Dims& array_pitches) {
  int64_t length = 1;
  for (int dim = kChannel; dim >= 0; --dim) {
    if (grid.counts[dim] > 1 && (grid.steps[dim] != length || array_pitches[dim] != length)) break;
    length *= std::exchange(grid.counts[dim], 1);
  }
  return length;
}

}  // namespace

Canvas::Canvas(const StatisticJob& job, const Section& box, int planes, Extras extras)
    : box(box),
      job_(job),
      bytes_(size_of(job.plan.dtype)),
      lanes_(job.isa.machine.vector_bytes / bytes_) {
  // An odd number of cache lines keeps the taps of a column out of each other's cache sets.
  const int64_t line = kCacheLine / bytes_;
  const auto spread_out = [=](int64_t size) { return (ceil_div(size, line) | 1) * line; };
  const auto [images, depth, height, width, channels] = box.shape;
  const int64_t packed = width * channels;
  const int64_t row = packed < kMinAlignedVectors * lanes_ ? packed : spread_out(packed);
  pitches = {depth * height * row, height * row, row, channels, 1};
  plane_pitch =
      spread_out(images * pitches[0] + extras.spare_rows * row + extras.spare_elements + line);

  Scratch scratch;
  scratch.claim(planes * plane_pitch * bytes_);
  const int64_t valid = scratch.claim(plane_pitch);
  const int64_t taps =
      scratch.claim(extras.tap_planes * plane_pitch * size_of(job.problem.tap_dtype()));
  values_ = scratch.data(), valid_ = values_ + valid, taps_ = values_ + taps;
}

Grid Canvas::windows(const Dims& counts) const {
  Grid grid{counts, pitches};
  for (int a = 0; a < kMaxAxes; ++a) {
    if (counts[a + 1] > 1) grid.steps[a + 1] *= job_.problem.geometry.axes[a].stride;
  }
  return grid;
}

int64_t Canvas::index_of_window(const Dims& window) const {
  return index_of(span_of(job_.problem.geometry, {window, {}}).first, pitches) -
         index_of(box.first, pitches);
}

Section Canvas::real_part(Section positions) const {
  for (int dim = 1; dim < kChannel; ++dim) {
    const Run real = job_.problem.real(dim - 1);
    const int64_t first = positions.first[dim], stop = first + positions.shape[dim];
    positions.first[dim] = std::clamp(real.first, first, stop);
    positions.shape[dim] = std::clamp(real.first + real.count, first, stop) - positions.first[dim];
  }
  return positions;
}

void Canvas::clear_padding(char* to, const Section& positions, int bytes, int value) const {
  const Section real = real_part(positions);
  for (int dim = 1; dim < kChannel; ++dim) {
    const int64_t low = real.first[dim] - positions.first[dim], stop = low + real.shape[dim];
    Dims slab = positions.shape;
    for (const Run side : {Run{0, low}, Run{stop, positions.shape[dim] - stop}}) {
      if ((slab[dim] = side.count) == 0) continue;
      for_each_run(slab, pitches, [&](int64_t at, int64_t, int64_t count) {
        memset(advanced(to, side.first * pitches[dim] + at, bytes), value, count * bytes);
      });
    }
  }
}

void Canvas::copy_elements(TransferKernel kernel, Transfer arrays, const Section& positions,
                           int bytes) const {
  const Section real = real_part(positions);
  arrays.to = advanced(arrays.to,
                       index_of(real.first, pitches) - index_of(positions.first, pitches), bytes);
  job_.x.run(kernel, arrays, real, nullptr, &pitches);
}

void Canvas::load_elements(const void* array, char* to, const Section& positions) const {
  copy_elements(job_.isa.transforms.conversion(job_.problem.dtype, job_.plan.dtype), {array, to},
                positions, bytes_);
  clear_padding(to, positions, bytes_);
}

void Canvas::load_marked(const void* array, char* to, const Section& positions) const {
  copy_elements(job_.isa.statistics.folds(job_.plan.dtype).load_marked,
                {.from = array, .to = to, .entry_data = job_.problem.mask}, positions, bytes_);
  clear_padding(to, positions, bytes_, 0xff);
}

const uint8_t* Canvas::load_validity(const Section& positions) const {
  if (job_.problem.has_mask) {
    copy_elements(job_.isa.transforms.conversion(DType::kU8, DType::kU8),
                  {job_.problem.mask, valid_}, positions, 1);
  } else if (is_real(positions)) {
    return nullptr;
  } else {
    memset(valid_, 1, plane_pitch);
  }
  clear_padding(valid_, positions, 1);
  return reinterpret_cast<const uint8_t*>(valid_);
}

void Canvas::load_windows(const void* array, char* to, const Section& windows) const {
  if (volume(windows.shape) == 0) return;
  const Dims steps = this->windows(windows.shape).steps;
  job_.y.run(job_.isa.transforms.conversion(job_.problem.dtype, job_.plan.dtype),
             {array, advanced(to, index_of_window(windows.first), bytes_)}, windows, nullptr,
             &steps);
}

void Canvas::spread_windows(const void* array, int plane, const Section& windows) const {
  if (windows.shape != box.shape) clear(plane);
  load_windows(array, this->plane(plane), windows);
}

void Canvas::clear(int plane) const { memset(this->plane(plane), 0, plane_pitch * bytes_); }

void Canvas::store_windows(const char* from, void* array, const Section& windows,
                           bool are_taps) const {
  const DType dtype = are_taps ? job_.problem.tap_dtype() : job_.problem.dtype;
  const Dims steps = this->windows(windows.shape).steps;
  job_.y.run(job_.isa.transforms.conversion(are_taps ? dtype : job_.plan.dtype, dtype),
             {from, array}, windows, &steps, nullptr);
}

void Canvas::fold_and_store(char* from, void* array, const Section& tile) const {
  const StatisticProblem& problem = job_.problem;
  Section positions = with_margins(problem, tile);
  clear_padding(from, positions, bytes_);  // what is cropped has no gradient
  for (int dim = 1; dim < kChannel; ++dim) {
    const int64_t first = positions.first[dim], stop = first + positions.shape[dim];
    for (int64_t at = first; at < stop;) {
      const auto [position, count, element, step] =
          stretch_at(job_.x.margins[dim], job_.x.shape[dim], at, stop);
      at += count;
      if (position == element) continue;
      Transfer transfer{from, from};
      transfer.first = {(position - first) * pitches[dim], (element - first) * pitches[dim]};
      Transfer::Loop loops[kDims];
      for (int d = 0; d < kDims; ++d) loops[d] = {positions.shape[d], {pitches[d], pitches[d]}};
      loops[dim] = {count, {pitches[dim], step * pitches[dim]}};
      run_loops(bytes_ == 8 ? add<double> : add<float>, transfer, loops);
    }
    from += (tile.first[dim] - first) * pitches[dim] * bytes_;
    positions.shape[dim] = tile.shape[dim];
  }
  job_.x.run(job_.isa.transforms.conversion(job_.plan.dtype, problem.dtype), {from, array}, tile,
             &pitches, nullptr);
}

void Canvas::sweep(SweepKernel kernel, Sweep sweep, Grid grid) const {
  // Dimensions join the run unless there is room between their steps for its last vector. So no run
  // spills onto a later one, which matters to the kernels that work in place.
  Dims &counts = grid.counts, &steps = grid.steps;
  int joined = kDims;
  sweep.length = 1;
  for (int64_t dim = kChannel, span = 1; dim >= 0; --dim) {
    const int64_t room = span + round_up(sweep.length, lanes_) - sweep.length;
    const bool joins = counts[dim] > 1 && steps[dim] < room + (span == sweep.length);
    span += (counts[dim] - 1) * steps[dim];
    if (joins || span == sweep.length) joined = int(dim), sweep.length = span;
  }
  std::fill(counts.begin() + joined, counts.end(), 1);
  if (joined > 0) {
    sweep.runs = std::exchange(counts[joined - 1], 1), sweep.run_pitch = steps[joined - 1];
  }
  sweep.plane_pitch = plane_pitch;

  // Runs read the same rows as those before them, so long ones are taken in strips.
  const int64_t unit = kMinAlignedVectors * lanes_, terms = greater(1, std::ssize(sweep.terms));
  const int64_t strip =
      sweep.runs > 1 ? round_up(ceil_div(kStripBytes, terms * bytes_), unit) : sweep.length;
  const Sweep first = sweep;
  for_each_position(counts, [&](const Dims& at) {
    for (int64_t start = 0; start < first.length; start += sweep.length) {
      const int64_t index = index_of(at, steps) + start, left = first.length - start;
      sweep.length = left < strip + unit ? left : strip;
      sweep.planes = advanced(first.planes, index, bytes_);
      sweep.other_planes = advanced(first.other_planes, index, bytes_);
      if (first.valid) sweep.valid = first.valid + index;
      if (first.taps) sweep.taps = first.taps + index;
      kernel(sweep);
    }
  });
}

bool Canvas::has_long_runs(Grid grid, const Dims& array_pitches) const {
  return extract_shared_run(grid, array_pitches) >= kMinWrittenVectors * lanes_;
}

void Canvas::sweep_into_array(SweepKernel kernel, Sweep sweep, Grid grid,
                              const Dims& array_pitches) const {
  const int64_t length = extract_shared_run(grid, array_pitches);
  const Sweep first = sweep;
  for_each_position(grid.counts, [&](const Dims& at) {
    const auto cover = [&](int64_t start, int64_t count) {
      sweep.planes = advanced(first.planes, index_of(at, grid.steps) + start, bytes_);
      sweep.other_planes =
          advanced(first.other_planes, index_of(at, array_pitches) + start, bytes_);
      if (first.taps) sweep.taps = first.taps + index_of(at, grid.steps) + start;
      sweep.length = count;
      kernel(sweep);
    };
    cover(0, length - length % lanes_);
    if (length % lanes_ != 0)
      cover(length - lanes_, lanes_);  // which overlaps the vector before it
  });
}

}  // namespace jaxpool::cpu
