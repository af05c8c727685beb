// Moves elements by index. An index may point anywhere in its plane, so a task takes whole planes.
#include <algorithm>
#include <vector>

#include "cpu/job.h"

namespace jaxpool::cpu {
namespace {

constexpr int64_t kTaskElements = 1 << 15;
constexpr int64_t kChannelBlock = 64, kEnoughImages = 16;

class Unpooling : public Job {
 public:
  explicit Unpooling(const Problem& problem)
      : problem_(problem),
        inner_(problem.geometry.inner),
        in_pixels_(problem.geometry.in_pixels()),
        out_pixels_(problem.geometry.out_pixels()),
        channels_(problem.geometry.outer < kEnoughImages ? lesser(inner_, kChannelBlock) : inner_),
        images_(greater(1, kTaskElements / (greater(in_pixels_, out_pixels_) * channels_))),
        blocks_(ceil_div(inner_, channels_)) {}

  int64_t task_count() const override {
    return ceil_div(problem_.geometry.outer, images_) * blocks_;
  }

  void work(const Tasks& next) const override {
    std::vector<bool> taken;
    while (const auto task = next()) {
      const int64_t first = *task / blocks_ * images_, channel = *task % blocks_ * channels_;
      const int64_t channels = lesser(channels_, inner_ - channel);
      for (int64_t image = first; image < lesser(first + images_, problem_.geometry.outer);
           ++image) {
        const int64_t x = image * in_pixels_ * inner_ + channel;
        const int64_t y = image * out_pixels_ * inner_ + channel;
        const int32_t* indices = static_cast<const int32_t*>(problem_.offsets) + y;
        visit_bits(size_of(problem_.dtype), [&]<class Bits>(Bits) {
          const auto* source = static_cast<const Bits*>(problem_.source);
          auto* result = static_cast<Bits*>(problem_.result);
          problem_.op == Op::kUnpool ? unpool(source + y, indices, result + x, channels)
                                     : pick(source + x, indices, result + y, channels, taken);
        });
      }
    }
  }

 private:
  template <class Bits>
  void unpool(const Bits* y, const int32_t* indices, Bits* x, int64_t channels) const {
    const int64_t inner = inner_, pixels = in_pixels_, end = out_pixels_ * inner;
    if (channels == inner) {
      std::fill_n(x, pixels * inner, 0);
    } else {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) std::fill_n(x + pixel * inner, channels, 0);
    }
    for (int64_t at = 0; at < end; at += inner) {
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t pixel = uint32_t(indices[at + c]);
        if (pixel < pixels) x[pixel * inner + c] = y[at + c];
      }
    }
  }

  // Backwards, so that the last of equal indices is the first to come.
  template <class Bits>
  void pick(const Bits* x, const int32_t* indices, Bits* y, int64_t channels,
            std::vector<bool>& taken) const {
    const int64_t inner = inner_, pixels = in_pixels_;
    taken.assign(pixels * channels, false);
    for (int64_t at = (out_pixels_ - 1) * inner; at >= 0; at -= inner) {
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t pixel = uint32_t(indices[at + c]);
        const bool is_last = pixel < pixels && !taken[c * pixels + pixel];
        if (is_last) taken[c * pixels + pixel] = true;
        y[at + c] = is_last ? x[pixel * inner + c] : 0;
      }
    }
  }

  const Problem problem_;
  const int64_t inner_, in_pixels_, out_pixels_;
  const int64_t channels_, images_, blocks_;  // per task, per task, per image
};

}  // namespace

std::unique_ptr<Job> plan_unpooling(const Problem& problem) {
  return std::make_unique<Unpooling>(problem);
}

}  // namespace jaxpool::cpu
