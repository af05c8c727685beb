// Masks and padding modes. A task copies a slab of the input, padded and masked, and pools the copy
// while it is in the cache. Going backward it fills a slab, and folds the padding back in.
#include "cpu/ops/staged.h"

#include <algorithm>

#include "cpu/ops/plain_calls.h"
#include "cpu/ops/slab_layout.h"

namespace jaxpool::cpu {
namespace {

// The bits of the value that loses to every other.
uint64_t worst_bits(DType dtype, bool minimum) {
  constexpr uint64_t kLowest[] = {
      uint64_t{0xfff} << 52, 0xff800000, 0xff80, 0xfc00, 0xfe, 0xfc, 0x80, 0, 0x80000000};
  const uint64_t sign = uint64_t{1} << (8 * size_of(dtype) - 1);
  return kLowest[int(dtype)] ^ (!minimum ? 0 : is_float(dtype) ? sign : 2 * sign - 1);
}

class Staged : public Job {
 public:
  struct State {
    PlainCalls calls;
    SlabMemory elements, margins, windows;
  };

  Staged(const StagedPlan& plan, const StagedProblem& problem, const InstructionSet& isa)
      : plan_(plan),
        problem_(problem),
        plain_(problem_.plain),
        isa_(isa),
        kernels_(isa.staging_kernels(plain_.dtype)),
        bytes_(size_of(plain_.dtype)),
        source_bytes_(size_of(problem.source_dtype)),
        slab_bytes_(size_of(plan.whole.dtype)),
        inner_(plain_.geometry.inner),
        divides_(problem.has_per_window && plain_.op != Op::kExtremumOffsets),
        converts_(bytes_ != slab_bytes_),
        fill_(plain_.op == Op::kExtremum || plain_.op == Op::kExtremumOffsets
                  ? worst_bits(plain_.dtype, plain_.minimum)
                  : 0) {}

  int64_t task_count() const override { return plan_.tasks; }
  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    const auto part = [](int64_t index, int64_t size, int64_t total) {
      return Run{index * size, lesser(size, total - index * size)};
    };
    const Run images = part(task / plan_.bands, plan_.images_per_task, plain_.geometry.outer);
    const Axis& axis = plain_.geometry.axes[plan_.banded_axis];
    if (plain_.writes_input_shape()) {
      run_backward(images, part(task % plan_.bands, plan_.band, axis.size), state);
    } else {
      run_forward(plan_.slab(images, part(task % plan_.bands, plan_.band, axis.out)), state);
    }
  }

 private:
  void run_forward(const Slab& slab, State& state) const {
    const SlabLayout layout(problem_, plan_, slab);
    char* elements = state.elements.reserve(layout.pixels() * inner_ * slab_bytes_);
    const auto stage = problem_.op == StagedOp::kByteSum
                           ? kernels_.from_bytes[problem_.source_dtype == DType::kI8]
                       : converts_ ? kernels_.widen
                                   : kernels_.copy;
    layout.for_each_block(slab.elements, [&](const SlabLayout::Block& block) {
      Transfer copy = masked(block);
      copy.from = advanced(plain_.source, block.in_array * inner_, source_bytes_);
      copy.to = advanced(elements, block.in_slab * inner_, slab_bytes_);
      copy.from_pitch = block.array_pitch * inner_;
      copy.to_pitch = block.slab_pitch * inner_;
      stage(copy);
    });

    const Run windows = window_pixels(slab);
    char* y = advanced(plain_.result, windows.first * inner_, bytes_);
    char* sums = divides_ ? state.windows.reserve(windows.count * inner_ * slab_bytes_) : y;
    pool(slab, elements, sums, state);
    if (divides_) {
      divide(slab, kernels_.narrow, sums, slab_bytes_, y, bytes_);
    } else if (problem_.has_per_window) {
      settle_ties(slab, y);
    }
  }

  // `own` are elements of the banded axis, without its margin.
  void run_backward(Run images, Run own, State& state) const {
    const int banded = plan_.banded_axis;
    const Run padded{own.first + problem_.margin(banded), own.count};
    const Slab slab = plan_.slab_around(images, padded);
    const SlabLayout layout(problem_, plan_, slab);
    char* sums = spread(slab, layout, state.elements, state);

    const auto fold = [&](const SlabLayout& from, const char* terms, Run elements) {
      from.for_each_block(elements, own, [&](const SlabLayout::Block& block) {
        if (!block.is_padding) return;
        const int64_t target = layout.position_of(block);
        slab_bytes_ == 8 ? add<double>(block, terms, sums, target)
                         : add<float>(block, terms, sums, target);
      });
    };
    if (plan_.bands == 1) {
      fold(layout, sums, slab.elements);
    } else {
      fold(layout, sums, padded);
      const int64_t end = problem_.margin(banded) + plain_.geometry.axes[banded].size;
      for (const Run margin :
           {Run{0, problem_.margin(banded)}, {end, problem_.padded(banded).size - end}}) {
        if (!copies_any(margin, own)) continue;
        const Slab other = plan_.slab_around(images, margin);
        const SlabLayout other_layout(problem_, plan_, other);
        fold(other_layout, spread(other, other_layout, state.margins, state), margin);
      }
    }

    layout.for_each_block(padded, [&](const SlabLayout::Block& block) {
      if (block.is_padding) return;
      Transfer copy = masked(block);
      copy.from = advanced(sums, block.in_slab * inner_, slab_bytes_);
      copy.to = advanced(plain_.result, block.in_array * inner_, bytes_);
      copy.from_pitch = block.slab_pitch * inner_;
      copy.to_pitch = block.array_pitch * inner_;
      (converts_ ? kernels_.narrow : kernels_.copy)(copy);
    });
  }

  // The gradient of a slab's elements, padding included.
  char* spread(const Slab& slab, const SlabLayout& layout, SlabMemory& memory, State& state) const {
    const Run windows = window_pixels(slab);
    const char* dy = advanced(plain_.source, windows.first * inner_, bytes_);
    if (divides_ || converts_) {
      char* shares = state.windows.reserve(windows.count * inner_ * slab_bytes_);
      divide(slab, kernels_.widen, dy, bytes_, shares, slab_bytes_);
      dy = shares;
    }
    char* dx = memory.reserve(layout.pixels() * inner_ * slab_bytes_);
    pool(slab, dy, dx, state);
    return dx;
  }

  void pool(const Slab& slab, const void* source, void* result, State& state) const {
    const PlainCalls::Call& call =
        state.calls.prepare(plan_.plain_problem(slab), isa_, source, result, offsets_of(slab));
    const bool is_backward = plain_.writes_input_shape();
    const Run read = is_backward ? window_pixels(slab) : element_pixels(slab);
    const Run written = is_backward ? element_pixels(slab) : window_pixels(slab);
    // A thread takes slabs in order, so its next one reads about as much, from where this one ends.
    const Run read_next{read.first + read.count, read.count};
    const int64_t tasks = call.job->task_count();
    for (int64_t task = 0; task < tasks; ++task) {
      call.job->upcoming[0] = share_to_fetch(plain_.result, bytes_, written, task, tasks);
      call.job->upcoming[1] = share_to_fetch(plain_.source, source_bytes_, read_next, task, tasks);
      call.worker->run(task);
    }
  }

  Prefetcher::Bytes share_to_fetch(const void* array, int bytes, Run pixels, int64_t task,
                                   int64_t tasks) const {
    if (!plan_.prefetches) return {};
    const int64_t share = lesser(pixels.count * inner_ * bytes, kMaxFetchedBytes) / tasks;
    const uintptr_t first = uintptr_t(array) + pixels.first * inner_ * bytes + task * share;
    return {first, first + share};
  }

  bool copies_any(Run margin, Run own) const {
    for (int64_t at = margin.first; at < margin.first + margin.count; ++at) {
      const int64_t source = problem_.source(plan_.banded_axis, at);
      if (source >= own.first && source < own.first + own.count) return true;
    }
    return false;
  }

  template <class Number>
  void add(const SlabLayout::Block& block, const char* terms, char* sums, int64_t target) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      const auto* from = reinterpret_cast<const Number*>(terms) +
                         (block.in_slab + row * block.slab_pitch) * inner_;
      auto* to = reinterpret_cast<Number*>(sums) + (target + row * block.slab_pitch) * inner_;
      for (int64_t i = 0; i < block.pixels * inner_; ++i) to[i] += from[i];
    }
  }

  // A mask with channels is one for pixels of one channel each.
  int64_t mask_channels() const { return problem_.mask_has_channels ? inner_ : 1; }

  // From a pixel of x or y to that of the mask, or of what there is for each window.
  int64_t shared(int64_t pixel, int64_t pixels_per_image) const {
    const int64_t image = pixel / pixels_per_image;
    return (pixel + (image / problem_.images_per_mask - image) * pixels_per_image) *
           mask_channels();
  }

  Transfer masked(const SlabLayout::Block& block) const {
    Transfer copy{};
    copy.rows = block.rows;
    copy.pixels = block.pixels * mask_channels();
    copy.channels = inner_ / mask_channels();
    if (problem_.has_mask)
      copy.mask = problem_.mask + shared(block.in_array, plain_.geometry.in_pixels());
    copy.mask_pitch = block.array_pitch * mask_channels();
    copy.fill = fill_;
    return copy;
  }

  // A slab's elements, less the margins, lie side by side in x.
  Run element_pixels(const Slab& slab) const {
    const int64_t all = plain_.geometry.in_pixels();
    const int64_t size = plain_.geometry.axes[plan_.banded_axis].size, line = all / size;
    const int64_t start = slab.elements.first - problem_.margin(plan_.banded_axis);
    const int64_t first = std::clamp<int64_t>(start, 0, size);
    const int64_t stop = std::clamp<int64_t>(start + slab.elements.count, first, size);
    return {slab.images.first * all + first * line, slab.images.count * (stop - first) * line};
  }

  // And its windows in y.
  Run window_pixels(const Slab& slab) const {
    const int64_t all = plain_.geometry.out_pixels();
    const int64_t line = all / plain_.geometry.axes[plan_.banded_axis].out;
    return {slab.images.first * all + slab.windows.first * line,
            slab.images.count * slab.windows.count * line};
  }

  char* offsets_of(const Slab& slab) const {
    return advanced(plain_.offsets, window_pixels(slab).first * inner_,
                    size_of(plain_.offset_dtype));
  }

  // Calls use(at, per_window_at, pixels) for each image's windows. `at` counts the slab's elements.
  template <class Use>
  void for_each_image(const Slab& slab, Use use) const {
    const Run windows = window_pixels(slab);
    const int64_t pixels = windows.count / slab.images.count;
    for (int64_t at = 0; at < windows.count; at += pixels) {
      use(at * inner_, shared(windows.first + at, plain_.geometry.out_pixels()),
          pixels * mask_channels());
    }
  }

  void divide(const Slab& slab, StagingKernels::Kernel kernel, const char* from, int from_bytes,
              char* to, int to_bytes) const {
    for_each_image(slab, [&](int64_t at, int64_t per_window_at, int64_t pixels) {
      Transfer copy{};
      copy.from = advanced(from, at, from_bytes);
      copy.to = advanced(to, at, to_bytes);
      copy.rows = 1;
      copy.pixels = pixels;
      copy.channels = inner_ / mask_channels();
      copy.divisors = advanced(problem_.per_window, per_window_at, slab_bytes_);
      kernel(copy);
    });
  }

  // What is filled in ties with a valid infinity. Then the first valid element wins, if any.
  void settle_ties(const Slab& slab, const char* y) const {
    const int offset_bytes = size_of(plain_.offset_dtype);
    char* offsets = offsets_of(slab);
    for_each_image(slab, [&](int64_t at, int64_t per_window_at, int64_t pixels) {
      kernels_.settle_ties(advanced(y, at, bytes_), fill_, advanced(offsets, at, offset_bytes),
                           advanced(problem_.per_window, per_window_at, offset_bytes), offset_bytes,
                           pixels, inner_ / mask_channels());
    });
  }

  const StagedPlan plan_;
  const StagedProblem problem_;
  const Problem& plain_;
  const InstructionSet& isa_;
  const StagingKernels& kernels_;
  const int bytes_, source_bytes_, slab_bytes_;
  const int64_t inner_;
  const bool divides_, converts_;
  const uint64_t fill_;
};

}  // namespace

std::unique_ptr<Job> make_job(const StagedPlan& plan, const StagedProblem& problem,
                              const InstructionSet& isa) {
  if (plan.is_global_sum) return make_global_sum_job(plan, problem, isa);
  return std::make_unique<Staged>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
