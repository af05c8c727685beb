// Which pixels the bins of one box read along one axis, and with what weights. Usable on the host
// and on a device. jaxpool/_backends/xla/region_align.py has the same arithmetic.
//
// Both kinds of axis provide
//   pixels()                  a range that holds every pixel that the box reads
//   bins_near(pixel)          a range that holds every bin that reads the pixel
//   for_each_tap(bin, visit)  visit(pixel, weight), for weights above 0. A pixel may repeat
//   weight(bin, pixel)        the sum of those weights for one pixel
// Boxes are data, so whatever they hold, pixels lie inside the image and loops end soon.
#pragma once

#include <cmath>

#include "common/geometry.h"

namespace jaxpool {

// Up to here, float32 can count pixels and bins.
inline constexpr int64_t kMaxRegionSize = 1 << 24;
inline constexpr int kMaxSamplingRatio = 1 << 10;

struct Interval {
  int first = 0, stop = 0;

  JAXPOOL_HD constexpr int count() const { return stop - first; }
  JAXPOOL_HD constexpr bool holds(int i) const { return first <= i && i < stop; }
  JAXPOOL_HD constexpr Interval within(Interval other) const {
    const int from = first > other.first ? first : other.first;
    const int to = stop < other.stop ? stop : other.stop;
    return from < to ? Interval{from, to} : Interval{};
  }
};

// RoI align: each bin is the mean of evenly spaced samples, which are interpolated linearly.
template <class Real>
class SampledAxis {
 public:
  using Weight = Real;

  JAXPOOL_HD SampledAxis(Real start, Real extent, int sampling_ratio, int out, int size)
      : start_(start), extent_(extent), out_(out), size_(size) {
    samples_ = sampling_ratio > 0 ? Real(sampling_ratio) : std::ceil(extent / Real(out));
    if (!(samples_ > 0) || !std::isfinite(start) || !std::isfinite(extent)) samples_ = 0;
    is_long_ = sampling_ratio <= 0 && samples_ > kFewSamples;
  }

  JAXPOOL_HD Interval pixels() const {
    const Real low = std::fmin(start_, start_ + extent_);
    const Real high = std::fmax(start_, start_ + extent_);
    if (samples_ == 0 || low > Real(size_) || high < -1) return {};
    return {floor_within(low, size_ - 1), floor_within(high + 2, size_)};
  }

  JAXPOOL_HD Interval bins_near(int pixel) const {
    const Real bins_per_pixel = Real(out_) / extent_, reach = Real(1.125);
    const Real a = (Real(pixel) - start_ - reach) * bins_per_pixel;
    const Real b = (Real(pixel) - start_ + reach) * bins_per_pixel;
    return {floor_within(std::fmin(a, b), out_), floor_within(std::fmax(a, b) + 1, out_)};
  }

  template <class Visit>
  JAXPOOL_HD void for_each_tap(int bin, Visit visit) const {
    for_each_tap_between(bin, -1, size_, visit);
  }

  JAXPOOL_HD Real weight(int bin, int pixel) const {
    Real total = 0;
    for_each_tap_between(bin, pixel - 1, pixel + 1, [&](int tapped, Real weight) {
      if (tapped == pixel) total += weight;
    });
    return total;
  }

 private:
  static constexpr int kFewSamples = 6;

  // NaN gives 0.
  static JAXPOOL_HD int floor_within(Real x, int limit) {
    return x > 0 ? (x < Real(limit) ? int(x) : limit) : 0;
  }

  // Samples are numbered through the whole box. With one division, and that last, a sample that
  // should lie exactly on a pixel or on an edge does.
  JAXPOOL_HD Real position(Real sample) const {
    return start_ + (2 * sample + 1) * extent_ / (2 * samples_ * Real(out_));
  }

  JAXPOOL_HD Real sample_before(int position) const {
    return std::floor((Real(position) - start_) * (samples_ * Real(out_) / extent_) - Real(0.5));
  }

  // The taps of at least those samples that lie from `low` to `high`.
  template <class Visit>
  JAXPOOL_HD void for_each_tap_between(int bin, int low, int high, Visit visit) const {
    Real first = Real(bin) * samples_, count = samples_;
    if (is_long_) {
      const Real stop = std::fmin(first + samples_, sample_before(high) + 2);
      first = std::fmax(first, sample_before(low));
      count = stop - first;
    }
    const int steps = floor_within(count, is_long_ ? 2 * (high - low) + 2 : kMaxSamplingRatio);
    const Real share = 1 / samples_;
    for (int step = 0; step < steps; ++step) {
      const Real at = position(first + Real(step));
      if (!(at >= -1 && at <= Real(size_))) continue;
      const int pixel = floor_within(at, size_ - 1);
      const Real fraction = at > 0 && pixel < size_ - 1 ? at - Real(pixel) : 0;
      for (int side = 0; side < 2; ++side) {
        const Real weight = (side ? fraction : 1 - fraction) * share;
        if (weight > 0) visit(pixel + side, weight);
      }
    }
  }

  Real start_, extent_, samples_;  // `samples_` is for each bin, and may be beyond any integer
  int out_, size_;
  bool is_long_;  // whether to look for the samples that matter; they are about a pixel apart
};

// RoI max pooling: each bin is a range of whole pixels, given as its first and its stop.
class BinnedAxis {
 public:
  JAXPOOL_HD BinnedAxis(const int32_t* edges, int out, int size)
      : edges_(edges), out_(out), size_(size) {}

  JAXPOOL_HD Interval pixels() const {
    return Interval{edges_[0], edges_[2 * out_ - 1]}.within({0, size_});
  }

  JAXPOOL_HD Interval bins_near(int pixel) const {
    Interval bins;
    while (bins.first < out_ && edges_[2 * bins.first + 1] <= pixel) ++bins.first;
    bins.stop = bins.first;
    while (bins.stop < out_ && edges_[2 * bins.stop] <= pixel) ++bins.stop;
    return bins;
  }

  template <class Visit>
  JAXPOOL_HD void for_each_tap(int bin, Visit visit) const {
    const Interval members = pixels_of(bin);
    for (int pixel = members.first; pixel < members.stop; ++pixel) visit(pixel, 1);
  }

  JAXPOOL_HD int weight(int bin, int pixel) const { return pixels_of(bin).holds(pixel); }

 private:
  JAXPOOL_HD Interval pixels_of(int bin) const {
    return Interval{edges_[2 * bin], edges_[2 * bin + 1]}.within({0, size_});
  }

  const int32_t* edges_;
  int out_, size_;
};

}  // namespace jaxpool
