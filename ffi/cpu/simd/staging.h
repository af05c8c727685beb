// Copies into and out of slabs.
#pragma once

#include "cpu/simd/masked_sums.h"
#include "cpu/staging_kernels.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

template <class From, class To>
void transfer(const Transfer& shared) {
  using Word = typename From::Word;
  using Bits = Vec<Word>;
  using Number = typename To::Number;
  constexpr int kLanes = kLanesOf<Bits>;
  constexpr bool kDivides = std::is_floating_point_v<Number>;
  const Transfer run = shared;
  const Bits fill = splat<Bits>(Word(run.fill));

  for (int64_t row = 0; row < run.rows; ++row) {
    const auto* from = static_cast<const typename From::Bits*>(run.from) + row * run.from_pitch;
    auto* to = static_cast<typename To::Bits*>(run.to) + row * run.to_pitch;
    const uint8_t* mask = run.mask ? run.mask + row * run.mask_pitch : nullptr;
    const auto* divisors = kDivides && run.divisors
                               ? static_cast<const Word*>(run.divisors) + row * run.mask_pitch
                               : nullptr;
    const auto read = [&](int64_t i, int64_t count) JAXPOOL_INLINE {
      fetch_ahead(from + i);
      fetch_ahead(to + i);
      return __builtin_convertvector(From::widen(load_some<Bits>(from + i, count)), Vec<Number>);
    };
    const auto copy = [&](int64_t first, int64_t length) JAXPOOL_INLINE {
      if (std::is_same_v<From, To> && length == 1)
        return void(memcpy(to + first, from + first, sizeof *to));
      for_each_vector<kLanes>(length, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
        store_some(to + first + i, To::narrow(read(first + i, count)), count);
      });
    };

    if (!mask && !divisors) {
      copy(0, run.pixels * run.channels);
    } else if (run.channels == 1) {
      for_each_vector<kLanes>(run.pixels, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
        auto numbers = read(i, count);
        if constexpr (kDivides) {
          if (divisors) numbers /= Vec<Number>(load_some<Bits>(divisors + i, count));
        }
        const Bits bits = To::narrow(numbers);
        store_some(to + i, mask ? (load_some<Bits>(mask + i, count) != 0 ? bits : fill) : bits,
                   count);
      });
    } else {
      for (int64_t pixel = 0, at = 0; pixel < run.pixels; ++pixel, at += run.channels) {
        if (mask && !mask[pixel]) {
          for_each_vector<kLanes>(run.channels, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
            store_some(to + at + i, fill, count);
          });
        } else if (!divisors) {
          copy(at, run.channels);
        } else if constexpr (kDivides) {
          const auto divisor = load<Number>(divisors + pixel);
          for_each_vector<kLanes>(run.channels, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
            store_some(to + at + i, To::narrow(read(at + i, count) / divisor), count);
          });
        }
      }
    }
  }
}

template <class Value>
void settle_ties(const void* values, uint64_t fill, void* offsets, const void* firsts,
                 int offset_bytes, int64_t pixels, int64_t channels) {
  visit_offsets(offsets, offset_bytes, [&]<class Offset>(Offset* winners) {
    using Lanes = Vec<Unsigned<std::max(sizeof(Value), sizeof(Offset))>>;
    const auto* fallbacks = static_cast<const Offset*>(firsts);
    const auto settle = [&](int64_t at, int64_t count, Lanes first) JAXPOOL_INLINE {
      const auto ties =
          load_some<Lanes>(static_cast<const Value*>(values) + at, count) == Value(fill);
      store_some(winners + at, ties ? first : load_some<Lanes>(winners + at, count), count);
    };
    if (channels == 1) {
      return for_each_vector<kLanesOf<Lanes>>(pixels, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
        settle(i, count, load_some<Lanes>(fallbacks + i, count));
      });
    }
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      if (fallbacks[pixel] == 0) continue;  // which any tie gives anyway
      for_each_vector<kLanesOf<Lanes>>(channels, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
        settle(pixel * channels + i, count, splat<Lanes>(fallbacks[pixel]));
      });
    }
  });
}

template <class Format>
constexpr StagingKernels staging_kernels_of() {
  using Plain = Native<typename Format::Bits>;
  StagingKernels kernels{transfer<Plain, Plain>,
                         nullptr,
                         nullptr,
                         {},
                         settle_ties<typename Format::Bits>,
                         nullptr,
                         nullptr};
  if constexpr (std::is_floating_point_v<typename Format::Number>) {
    kernels.widen = transfer<Format, Native<typename Format::Number>>;
    kernels.narrow = transfer<Native<typename Format::Number>, Format>;
    kernels.sum_valid = MaskedSums<Format>::sum;
    kernels.spread_to_valid = MaskedSums<Format>::spread;
  }
  if constexpr (sizeof(typename Format::Bits) == 4) {
    kernels.from_bytes[0] = transfer<Byte<uint8_t>, Format>;
    kernels.from_bytes[1] = transfer<Byte<int8_t>, Format>;
  }
  return kernels;
}

inline const StagingKernels& staging_kernels(DType dtype) {
  static constexpr StagingKernels kByDType[] = {
      staging_kernels_of<Native<double>>(),  staging_kernels_of<Native<float>>(),
      staging_kernels_of<BFloat16>(),        staging_kernels_of<Float16>(),
      staging_kernels_of<Float8E4M3FN>(),    staging_kernels_of<Float8E5M2>(),
      staging_kernels_of<Native<uint8_t>>(), staging_kernels_of<Native<uint8_t>>(),
      staging_kernels_of<Native<uint32_t>>()};
  return kByDType[int(dtype)];
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
