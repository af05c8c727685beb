// Global sums of the valid pixels of one image, and their transposes.
#pragma once

#include "cpu/simd/transfers.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class Format>
class MaskedSums {
 public:
  static void sum(const MaskedImage& image) {
    image.channels == 1 ? sum_row(image) : sum_channels(image);
  }

  static void spread(const MaskedImage& shared) {
    const MaskedImage image = shared;
    Bits* x = static_cast<Bits*>(image.x);
    Bits* shares = static_cast<Bits*>(image.scratch);
    const int64_t channels = image.channels;
    for (int64_t c = 0; c < channels; c += kLanes) {
      const Numbers dy = read(static_cast<const Bits*>(image.y) + c, channels - c);
      store_as(shares + c, Format::narrow(dy / Number(image.divisor)));
    }
    using Elements = Vec<Bits>;
    if (channels == 1) {
      const auto share = splat<Elements>(load<Bits>(shares));
      return for_each_vector<kLanesOf<Elements>>(
          image.pixels, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
            fetch_ahead(x + i);
            store_some(x + i, load_some<Elements>(image.mask + i, count) != 0 ? share : Elements{},
                       count);
          });
    }
    for (int64_t pixel = 0; pixel < image.pixels; ++pixel, x += channels) {
      const auto keep = splat<Elements>(image.mask[pixel] ? Bits(-1) : 0);
      for_each_vector<kLanesOf<Elements>>(channels, [&](int64_t c, int64_t count) JAXPOOL_INLINE {
        fetch_ahead(x + c);
        store_some(x + c, load_some<Elements>(shares + c, count) & keep, count);
      });
    }
  }

 private:
  using Bits = typename Format::Bits;
  using Number = typename Format::Number;
  using Numbers = Vec<Number>;
  using Lanes = Vec<typename Format::Word>;
  static constexpr int kLanes = kLanesOf<Numbers>, kAtOnce = 4;
  // Terms that are added before they join a compensated total. Merging lanes rounds a few more
  // times.
  static constexpr int64_t kRun = sizeof(Bits) < 4 ? kMaxPlainShortTerms : kMaxPlainTerms - 8;

  static JAXPOOL_INLINE Numbers read(const Bits* address, int64_t count) {
    return Format::widen(load_some<Lanes>(address, count));
  }

  static void sum_row(const MaskedImage& image) {
    const Bits* x = static_cast<const Bits*>(image.x);
    const auto valid = [&](int64_t i, int64_t count) JAXPOOL_INLINE {
      return load_some<Lanes>(image.mask + i, count) != 0 ? read(x + i, count) : Numbers{};
    };
    Numbers total{}, error{};
    for (int64_t i = 0; i < image.pixels;) {
      const int64_t stop = lesser(i + kRun * kAtOnce * kLanes, image.pixels);
      Numbers sums[kAtOnce] = {error};
      for (; i + kAtOnce * kLanes <= stop; i += kAtOnce * kLanes) {
        JAXPOOL_FOR(v, kAtOnce) {
          if (v * kLanes * sizeof(Bits) % 64 == 0) fetch_ahead(x + i + v * kLanes);
          sums[v] += valid(i + v * kLanes, kLanes);
        }
      }
      for (; i < stop; i += kLanes) sums[0] += valid(i, stop - i);
      error = add_with_error(total, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    total = all_merged(total + error, [](Numbers a, Numbers b) JAXPOOL_INLINE { return a + b; });
    const auto mean = Bits(Format::narrow(total / Number(image.divisor))[0]);
    memcpy(image.y, &mean, sizeof mean);
  }

  // Invalid pixels are never read.
  static void sum_channels(const MaskedImage& shared) {
    const MaskedImage image = shared;
    const int64_t channels = image.channels, vectors = ceil_div(channels, kLanes);
    const Bits* x = static_cast<const Bits*>(image.x);
    const Bits* end = x + image.pixels * channels;
    Numbers* sums = static_cast<Numbers*>(memset(image.scratch, 0, 2 * vectors * sizeof(Numbers)));
    Numbers* totals = sums + vectors;
    for (int64_t pixel = 0; pixel < image.pixels;) {
      for (const int64_t stop = lesser(pixel + kRun, image.pixels); pixel < stop; ++pixel) {
        if (!image.mask[pixel]) continue;
        const Bits* at = x + pixel * channels;
        for (int64_t v = 0; v < vectors; ++v, at += kLanes) {
          fetch_ahead(at);
          sums[v] += read(at, end - at);
        }
      }
      for (int64_t v = 0; v < vectors; ++v) sums[v] = add_with_error(totals[v], sums[v]);
    }
    for (int64_t v = 0; v < vectors; ++v) {
      store_some(static_cast<Bits*>(image.y) + v * kLanes,
                 Format::narrow((totals[v] + sums[v]) / Number(image.divisor)),
                 channels - v * kLanes);
    }
  }
};

}  // namespace jaxpool::cpu::JAXPOOL_ISA
