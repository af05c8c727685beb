// Moves elements by index. An index may point anywhere in its plane, so a task takes whole planes.
#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/ops/jobs.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu {
namespace {

class Unpooling : public WindowJob {
 public:
  Unpooling(const UnpoolingPlan& plan, const Problem& problem, const InstructionSet& isa)
      : WindowJob(problem, isa),
        inner_(problem.geometry.inner),
        in_pixels_(problem.geometry.in_pixels()),
        out_pixels_(problem.geometry.out_pixels()),
        channels_(plan.channels_per_task),
        images_(plan.images_per_task),
        tasks_(plan.tasks),
        blocks_(ceil_div(inner_, channels_)) {}

  int64_t task_count() const override { return tasks_; }

  std::unique_ptr<Worker> worker() const override {
    return worker_for<std::vector<uint8_t>>(*this);
  }

  void run(int64_t task, std::vector<uint8_t>& marks) const {
    const int64_t first = task / blocks_ * images_, channel = task % blocks_ * channels_;
    const int64_t channels = lesser(channels_, inner_ - channel);
    for (int64_t image = first; image < lesser(first + images_, problem.geometry.outer); ++image) {
      const int64_t x = image * in_pixels_ * inner_ + channel;
      const int64_t y = image * out_pixels_ * inner_ + channel;
      const int32_t* indices = static_cast<const int32_t*>(problem.offsets) + y;
      visit_bits(size_of(problem.dtype), [&]<class Bits>(Bits) {
        const auto* source = static_cast<const Bits*>(problem.source);
        auto* result = static_cast<Bits*>(problem.result);
        const auto move = [&](auto count) {
          problem.writes_input_shape() ? unpool(source + y, indices, result + x, count)
                                       : pick(source + x, indices, result + y, count, marks);
        };
        // A loop over one channel would take longer than what it holds.
        channels == 1 ? move(std::integral_constant<int64_t, 1>{}) : move(channels);
      });
    }
  }

 private:
  // Indices mostly ascend, so it clears only just ahead of them, while the lines are in the cache.
  template <class Bits>
  void unpool(const Bits* y, const int32_t* indices, Bits* x, auto channels) const {
    const int64_t inner = inner_, pixels = in_pixels_, end = out_pixels_ * inner;
    const auto clear = [=](int64_t first, int64_t stop) {
      if (channels == inner) return void(std::fill(x + first * inner, x + stop * inner, 0));
      for (; first < stop; ++first) std::fill_n(x + first * inner, channels, 0);
    };
    int64_t cleared = 0;
    for (int64_t at = 0; at < end; at += inner) {
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t pixel = uint32_t(indices[at + c]);
        if (pixel >= cleared) [[unlikely]] {
          if (pixel >= pixels) continue;
          const int64_t stop = lesser(pixels, pixel + ceil_div(kClearedAtOnce, channels));
          clear(std::exchange(cleared, stop), stop);
        }
        x[pixel * inner + c] = y[at + c];
      }
    }
    clear(cleared, pixels);
  }

  // Backwards, so that the last of equal indices is the first to come.
  template <class Bits>
  void pick(const Bits* x, const int32_t* indices, Bits* y, auto channels,
            std::vector<uint8_t>& marks) const {
    const int64_t inner = inner_, pixels = in_pixels_;
    marks.assign(pixels * channels, false);
    uint8_t* taken = marks.data();
    for (int64_t at = (out_pixels_ - 1) * inner; at >= 0; at -= inner) {
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t pixel = uint32_t(indices[at + c]);
        const bool is_last = pixel < pixels && !std::exchange(taken[pixel * channels + c], true);
        __builtin_prefetch(reinterpret_cast<const void*>(
            uintptr_t(x) + (pixel * inner + c) * sizeof(Bits) - kPickLeadBytes));
        y[at + c] = is_last ? x[pixel * inner + c] : 0;
      }
    }
  }

  const int64_t inner_, in_pixels_, out_pixels_;
  const int64_t channels_, images_;  // per task
  const int64_t tasks_, blocks_;     // in all, and per image
};

}  // namespace

std::unique_ptr<WindowJob> make_job(const UnpoolingPlan& plan, const Problem& problem,
                                    const InstructionSet& isa) {
  return std::make_unique<Unpooling>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
