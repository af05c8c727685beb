#include "cpu/ops/statistics/sliding_ranks.h"

#include <algorithm>
#include <cstring>
#include <iterator>

namespace jaxpool::cpu {
namespace {

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// In the order of the values, where -0 is 0, and NaN is the least of all.
template <class T>
KeyOf<T> key_of(T value) {
  using Key = KeyOf<T>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const Key bits = std::bit_cast<Key>(value), size = bits & ~kSign;
    const Key sign = Key(std::make_signed_t<Key>(bits) >> (8 * sizeof(Key) - 1));
    return value == value ? kSign + ((size ^ sign) - sign) : 0;
  } else {
    return std::is_signed_v<T> ? Key(value) ^ kSign : Key(value);
  }
}

// Stable, a byte at a time. Returns which of the two arrays then holds the pixels.
template <int kBytes, class Pixel>
Pixel* radix_sorted(Pixel* pixels, Pixel* spare, uint32_t count) {
  uint32_t starts[kBytes][256] = {};
  for (uint32_t i = 0; i < count; ++i) {
    const auto key = pixels[i].key;
    for (int byte = 0; byte < kBytes; ++byte) ++starts[byte][uint8_t(key >> 8 * byte)];
  }
  for (int byte = 0; byte < kBytes && count > 0; ++byte) {
    uint32_t* next = starts[byte];
    if (next[uint8_t(pixels[0].key >> 8 * byte)] == count) continue;
    std::exclusive_scan(next, next + 256, next, uint32_t{0});
    for (uint32_t i = 0; i < count; ++i) {
      const Pixel pixel = pixels[i];
      spare[next[uint8_t(pixel.key >> 8 * byte)]++] = pixel;
    }
    std::swap(pixels, spare);
  }
  return pixels;
}

// The ranks in a window, and a cursor among them.
class RankSet {
 public:
  RankSet(uint64_t* bits, uint32_t absent) : bits_(bits), absent_(absent), cursor_(absent / 2) {}

  uint32_t count() const { return count_; }

  void clear() {
    std::fill_n(bits_, absent_ / 64 + 1, 0);
    count_ = below_ = 0;
  }

  // Adds a rank, or with a `kChange` of -1 takes it out.
  template <int kChange>
  void flip(uint32_t rank) {
    bits_[rank / 64] ^= uint64_t{1} << rank % 64;
    count_ += kChange * (rank < absent_), below_ += kChange * (rank < cursor_);
  }

  // The least that is at least `rank`. There must be one.
  uint32_t next(uint32_t rank) const {
    uint32_t word = rank / 64;
    uint64_t bits = bits_[word] & ~uint64_t{0} << rank % 64;
    while (bits == 0) bits = bits_[++word];
    return 64 * word + std::countr_zero(bits);
  }

  // The one that has `wanted` others below it.
  uint32_t seek(uint32_t wanted) {
    uint32_t word = cursor_ / 64;
    const uint64_t lower = (uint64_t{1} << cursor_ % 64) - 1;
    if (wanted >= below_) {
      uint64_t bits = bits_[word] & ~lower;
      for (;; ++below_, bits &= bits - 1) {
        while (bits == 0) bits = bits_[++word];
        if (below_ == wanted) return cursor_ = 64 * word + std::countr_zero(bits);
      }
    }
    for (uint64_t bits = bits_[word] & lower;;) {
      while (bits == 0) bits = bits_[--word];
      const int last = 63 - std::countl_zero(bits);
      if (--below_ == wanted) return cursor_ = 64 * word + last;
      bits ^= uint64_t{1} << last;
    }
  }

 private:
  uint64_t* const bits_;
  const uint32_t absent_;
  uint32_t cursor_, count_ = 0, below_ = 0;
};

}  // namespace

void SlidingRanks::lay_out(const StatisticJob& job, const Canvas& canvas) {
  const StatisticProblem& problem = job.problem;
  const Dims shape{1, canvas.box.shape[1], canvas.box.shape[2], canvas.box.shape[3],
                   canvas.box.shape[kChannel]};
  if (std::exchange(shape_, shape) == shape) return;
  const Dims pixels{1, shape[1], shape[2], shape[3], 1};
  pitches_ = pitches_of(pixels);
  places_.clear();
  for_each_position(pixels,
                    [&](const Dims& at) { places_.push_back(index_of(at, canvas.pitches)); });
  for (auto* each : {&rank_of_, &pixel_of_, &first_equal_, &tap_at_}) each->resize(places_.size());
  bits_.resize(places_.size() / 64 + 1);

  taps_.clear(), leaving_.clear(), entering_.clear();
  for_each_tap(problem, pitches_, [&](int64_t tap, int64_t at) {
    taps_.push_back(uint32_t(at)), tap_at_[at] = uint32_t(tap);
  });
  const int axis = job.plan.sliding_axis;
  std::vector<uint32_t> moved = taps_;
  for (uint32_t& at : moved)
    at += uint32_t(problem.geometry.axes[axis].stride * pitches_[axis + 1]);
  std::ranges::set_difference(taps_, moved, std::back_inserter(leaving_));
  std::ranges::set_difference(moved, taps_, std::back_inserter(entering_));

  for (size_t count = wanted_.size(); count <= taps_.size(); ++count) {
    const int last = int(problem.roundings.size()) - 1;
    wanted_.push_back({uint32_t(problem.rank(0, count)), uint32_t(problem.rank(last, count))});
  }
}

template <class T>
void SlidingRanks::rank_pixels(const T* elements, const uint8_t* valid) {
  using Pixels = std::vector<Pixel<KeyOf<T>>>;
  Pixels &unsorted = std::get<Pixels>(unsorted_), &spare = std::get<Pixels>(sorted_);
  const auto pixels = uint32_t(places_.size());
  unsorted.resize(pixels), spare.resize(pixels);
  uint32_t count = 0;
  for (uint32_t i = 0; i < pixels; ++i) {
    unsorted[count] = {key_of(elements[places_[i]]), i};
    count += !valid || valid[places_[i]];
  }
  const auto* sorted = radix_sorted<sizeof(T)>(unsorted.data(), spare.data(), count);

  if (count < pixels) std::ranges::fill(rank_of_, count);
  for (uint32_t rank = 0, first = 0; rank < count; ++rank) {
    rank_of_[sorted[rank].number] = rank, pixel_of_[rank] = sorted[rank].number;
    first_equal_[rank] = first =
        rank > 0 && sorted[rank].key == sorted[rank - 1].key ? first : rank;
  }
  valid_count_ = count, nan_count_ = 0;
  while (std::is_floating_point_v<T> && nan_count_ < count && sorted[nan_count_].key == 0) {
    ++nan_count_;
  }
}

template <class T>
void SlidingRanks::slide(const StatisticJob& job, const Canvas& canvas, int64_t origin,
                         const Dims& windows) {
  const StatisticProblem& problem = job.problem;
  const int roundings = int(problem.roundings.size()), dim = job.plan.sliding_axis + 1;
  const int tap_bytes = problem.finds_taps ? size_of(problem.tap_dtype()) : 0;
  const T* const elements = reinterpret_cast<const T*>(canvas.plane(0)) + origin;
  T* const results = reinterpret_cast<T*>(canvas.plane(1)) + origin;
  const std::span<const uint32_t> leaving = leaving_, entering = entering_;
  const uint32_t nan_count = nan_count_;
  RankSet set(bits_.data(), valid_count_);

  const auto select = [&](int64_t pixel) {
    const bool has_nan = nan_count > 0 && set.count() > 0 && set.next(0) < nan_count;
    const uint32_t* wanted = wanted_[set.count()].data();
    uint32_t rank = set.count() == 0 ? 0 : has_nan ? set.next(0) : set.seek(wanted[0]);
    for (int i = 0; i < roundings; ++i) {
      if (wanted[i] != wanted[0] && !has_nan) {
        rank = wanted[i] > wanted[0] ? set.next(rank + 1) : set.seek(wanted[i]);
      }
      const int64_t at = places_[pixel];
      results[i * canvas.plane_pitch + at] = set.count() ? elements[places_[pixel_of_[rank]]] : T{};
      if (tap_bytes == 0) continue;
      const uint32_t tap =
          set.count() ? tap_at_[pixel_of_[set.next(first_equal_[rank])] - pixel] : ~0u;
      visit_bits(tap_bytes, [&]<class Tap>(Tap) {
        reinterpret_cast<Tap*>(canvas.tap_plane(i))[origin + at] = Tap(tap);
      });
    }
  };

  Dims lines{1, windows[1], windows[2], windows[3], 1}, steps = pitches_;
  for (int a = 0; a < kMaxAxes; ++a) steps[a + 1] *= problem.geometry.axes[a].stride;
  const int64_t length = std::exchange(lines[dim], 1);
  for_each_position(lines, [&](const Dims& line) {
    int64_t pixel = index_of(line, steps);
    set.clear();
    for (const uint32_t at : taps_) set.flip<1>(rank_of_[pixel + at]);
    for (int64_t i = 1;; ++i, pixel += steps[dim]) {
      select(pixel);
      if (i == length) break;
      const uint32_t* ranks = rank_of_.data() + pixel;
      for (size_t j = 0; j < leaving.size(); ++j) {
        set.flip<-1>(ranks[leaving[j]]), set.flip<1>(ranks[entering[j]]);
      }
    }
  });
}

void SlidingRanks::run(const StatisticJob& job, const Canvas& canvas, const uint8_t* valid,
                       const Dims& windows) {
  lay_out(job, canvas);
  const auto run_as = [&]<class T>(T) {
    for (int64_t image = 0; image < windows[0]; ++image) {
      for (int64_t channel = 0; channel < windows[kChannel]; ++channel) {
        const int64_t origin = image * canvas.pitches[0] + channel;
        rank_pixels(reinterpret_cast<const T*>(canvas.plane(0)) + origin,
                    valid ? valid + origin : nullptr);
        slide<T>(job, canvas, origin, windows);
      }
    }
  };
  const DType dtype = job.plan.dtype;
  if (is_float(dtype)) return dtype == DType::kF64 ? run_as(double{}) : run_as(float{});
  dtype == DType::kU8 ? run_as(uint8_t{}) : run_as(int32_t{});
}

}  // namespace jaxpool::cpu
