// The loops of every load and store, and those of them that only convert, mask and divide.
#pragma once

#include "cpu/simd/formats.h"
#include "cpu/transform_kernels.h"
#include "cpu/tuning.h"

namespace jaxpool::cpu::JAXPOOL_ISA {

// Calls step(i, count) for vectors that cover a run. The last overlaps the one before it.
template <int kLanes, class Step>
JAXPOOL_INLINE inline void for_each_vector(int64_t length, Step step) {
  if (length < kLanes) return step(0, length);
  for (int64_t i = 0; i < length - kLanes; i += kLanes) step(i, kLanes);
  step(length - kLanes, kLanes);
}

JAXPOOL_INLINE inline void fetch_ahead(const void* address) {
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(address) + kTransferLeadBytes));
}

template <class Visit>
JAXPOOL_INLINE inline void for_each_run(const Transfer& transfer, Visit visit) {
  Places row = transfer.first;
  for (int64_t i = transfer.rows.count; i > 0; --i, row = row + transfer.rows.step) {
    Places at = row;
    for (int64_t j = transfer.runs.count; j > 0; --j, at = at + transfer.runs.step) visit(at);
  }
}

// Calls step(from, to, count) for vectors that cover a transfer.
template <int kLanes, class Step>
JAXPOOL_INLINE inline void for_each_vector(const Transfer& transfer, Step step) {
  for_each_run(transfer, [&](Places at) JAXPOOL_INLINE {
    for_each_vector<kLanes>(transfer.length, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
      step(at.from + i, at.to + i, count);
    });
  });
}

// The same with a fourth argument, which has each lane's entry. `kSkipsZeros` leaves out runs that
// share an entry of 0.
template <class Lanes, class Entry, bool kSkipsZeros = false, class Step>
JAXPOOL_INLINE inline void for_each_vector_with_entries(Transfer transfer, Step step) {
  const auto* entries = static_cast<const Entry*>(transfer.entry_data);
  const int64_t length = transfer.length;
  const auto cover = [&](Places at, int64_t elements, auto entry) JAXPOOL_INLINE {
    for_each_vector<kLanesOf<Lanes>>(elements, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
      step(at.from + i, at.to + i, count, entry(i, count));
    });
  };
  const Transfer::Loop runs = transfer.runs;
  if (!transfer.shares_entry) {
    for_each_run(transfer, [&](Places at) JAXPOOL_INLINE {
      cover(at, length, [&](int64_t i, int64_t count) JAXPOOL_INLINE {
        return load_some<Lanes>(entries + at.entry + i, count);
      });
    });
  } else if (length < kLanesOf<Lanes> && runs.step.from == length && runs.step.to == length) {
    // A vector spans several pixels, so their entries are first repeated for each channel.
    constexpr int kPixels = 128;
    LaneOf<Lanes> repeated[kPixels * kLanesOf<Lanes>];
    transfer.runs = {};
    for_each_run(transfer, [&](Places at) JAXPOOL_INLINE {
      for (int64_t left = runs.count; left > 0; left -= kPixels, at = at + runs.step * kPixels) {
        const int64_t pixels = lesser(left, kPixels);
        for (int64_t i = 0; i < pixels; ++i) {
          store(repeated + i * length, splat<Lanes>(entries[at.entry + i * runs.step.entry]));
        }
        cover(at, pixels * length,
              [&](int64_t i, int64_t) JAXPOOL_INLINE { return load<Lanes>(repeated + i); });
      }
    });
  } else {
    for_each_run(transfer, [&](Places at) JAXPOOL_INLINE {
      if (kSkipsZeros && entries[at.entry] == 0) return;
      const Lanes entry = splat<Lanes>(entries[at.entry]);
      cover(at, length, [&](int64_t, int64_t) JAXPOOL_INLINE { return entry; });
    });
  }
}

template <class From, class To>
void convert(const Transfer& shared) {
  using Word = typename From::Word;
  using Bits = Vec<Word>;
  using Numbers = Vec<typename To::Number>;
  const Transfer transfer = shared;
  const auto* from = static_cast<const typename From::Bits*>(transfer.from);
  auto* to = static_cast<typename To::Bits*>(transfer.to);
  const auto read = [=](int64_t i, int64_t count) JAXPOOL_INLINE {
    fetch_ahead(from + i);
    return __builtin_convertvector(From::widen(load_some<Bits>(from + i, count)), Numbers);
  };
  const auto write = [=](int64_t i, Bits bits, int64_t count) JAXPOOL_INLINE {
    fetch_ahead(to + i);
    store_some(to + i, bits, count);
  };

  if (transfer.entries == Entries::kMask) {
    const Bits fill = splat<Bits>(Word(transfer.fill));
    for_each_vector_with_entries<Bits, uint8_t>(
        transfer, [&](int64_t i, int64_t j, int64_t count, Bits mask) JAXPOOL_INLINE {
          write(j, mask == 0 ? fill : To::narrow(read(i, count)), count);
        });
  } else if (transfer.entries == Entries::kDivisors) {
    if constexpr (std::is_floating_point_v<typename From::Number>) {
      for_each_vector_with_entries<Bits, Word>(
          transfer, [&](int64_t i, int64_t j, int64_t count, Bits divisors) JAXPOOL_INLINE {
            write(j, To::narrow(read(i, count) / Numbers(divisors)), count);
          });
    }
  } else if (std::is_same_v<From, To> && transfer.length == 1) {  // a margin with one channel
    for_each_run(transfer,
                 [&](Places at) JAXPOOL_INLINE { memcpy(to + at.to, from + at.from, sizeof *to); });
  } else {
    for_each_vector<kLanesOf<Bits>>(
        transfer, [&](int64_t i, int64_t j, int64_t count)
                      JAXPOOL_INLINE { write(j, To::narrow(read(i, count)), count); });
  }
}

// Any tie gives an offset of 0 by itself.
template <class Value, class Offset>
void settle_ties(const Transfer& transfer) {
  using Lanes = Vec<Unsigned<std::max(sizeof(Value), sizeof(Offset))>>;
  const auto* values = static_cast<const Value*>(transfer.from);
  auto* offsets = static_cast<Offset*>(transfer.to);
  const auto fill = Value(transfer.fill);
  for_each_vector_with_entries<Lanes, Offset, true>(
      transfer, [&](int64_t i, int64_t j, int64_t count, Lanes first) JAXPOOL_INLINE {
        const auto ties = load_some<Lanes>(values + i, count) == fill;
        store_some(offsets + j, ties ? first : load_some<Lanes>(offsets + j, count), count);
      });
}

}  // namespace jaxpool::cpu::JAXPOOL_ISA
