// Goes from offsets to the elements that they name. Vectors find the positions; only the loads and
// stores are scalar, so the cost does not depend on the window or the layout.
#include <cstring>
#include <vector>

#include "cpu/job.h"
#include "cpu/scratch.h"
#include "cpu/tiling.h"

namespace jaxpool::cpu {
namespace {

constexpr int64_t kChunk = 1024;     // positions between the vector and the scalar loop
constexpr int64_t kShortSpan = 256;  // below it, a span takes in one more dimension
constexpr uint32_t kMissing = UINT32_MAX;

// Walks the windows of a tile in *spans*: contiguous runs over its last dimensions, for which it
// keeps tables of where each window starts.
class Tracker {
 public:
  // Positions are counted with `pitches`, from the corner of a box of `elements`.
  void plan(const Problem& problem, const Tile& tile, const Dims& pitches, uint32_t miss,
            uint32_t miss_spread) {
    const Geometry& geometry = problem.geometry;
    const bool is_backward = problem.writes_input_shape();
    shape_ = is_backward ? tile.source_shape() : tile.result_shape();
    window_pitches_ = pitches_of(out_shape(geometry));
    image_pitch_ = uint32_t(pitches[0]);
    trail_.first_axis = kMaxAxes - 1;
    for (int a = kMaxAxes - 1; a >= 0; --a) {
      const Axis& axis = geometry.axes[a];
      const auto& [results, sources, repeats, shift] = tile.bands[a];
      const Run windows = is_backward ? sources : results,
                elements = is_backward ? results : sources;
      firsts_[a].resize(windows.count);
      for (int64_t o = 0; o < windows.count; ++o) {
        const Run taps = axis.taps(windows.first + o);
        firsts_[a][o] = uint32_t(taps.count ? taps.first - elements.first : elements.count);
      }
      trail_.axes[a] = {nullptr,
                        0,
                        uint32_t(axis.dilation),
                        uint32_t(axis.radix()),
                        uint32_t(elements.count),
                        uint32_t(pitches[a + 1])};
      if (axis.size != 1 || !axis.is_identity()) trail_.first_axis = a;
    }
    trail_.offset_count = uint32_t(geometry.offset_count());
    trail_.offset_bytes = size_of(problem.offset_dtype);
    trail_.miss = miss, trail_.miss_spread = miss_spread;

    for (auto& table : tables_) table.assign(shape_[kChannel], 0);
    for (int64_t c = 0; c < shape_[kChannel]; ++c) tables_[0][c] = uint32_t(c * pitches[kChannel]);
    span_ = std::exchange(shape_[kChannel], 1);
    for (spanned_ = kChannel; spanned_ > 0 && span_ < kShortSpan; --spanned_) {
      if (window_pitches_[spanned_ - 1] != span_) break;
      widen_span(spanned_ - 1);
    }
    for (auto& table : tables_) table.resize(span_ + kMostLanes);
  }

  // Calls visit(at, positions, count), with `at` counted from the tile's first window.
  template <class Visit>
  void run(const InstructionSet& isa, const void* offsets, Visit visit) const {
    alignas(64) uint32_t positions[kChunk];
    Trail trail = trail_;
    for (Dims at{}; at[0] < shape_[0]; ++at[0]) {
      trail.base = uint32_t(at[0]) * image_pitch_;
      for (at[1] = 0; at[1] < shape_[1]; ++at[1]) {
        for (at[2] = 0; at[2] < shape_[2]; ++at[2]) {
          for (at[3] = 0; at[3] < shape_[3]; ++at[3]) {
            const int64_t start = index_of(at, window_pitches_);
            for (int64_t i = 0; i < span_; i += kChunk) {
              trail.bases = &tables_[0][i];
              for (int a = 0; a < kMaxAxes; ++a) {
                trail.axes[a].firsts = &tables_[a + 1][i];
                trail.axes[a].first = a + 1 < spanned_ ? firsts_[a][at[a + 1]] : 0;
              }
              const int64_t count = lesser(kChunk, span_ - i);
              isa.follow(trail, advanced(offsets, start + i, trail.offset_bytes), positions, count);
              visit(start + i, positions, count);
            }
          }
        }
      }
    }
  }

 private:
  void widen_span(int dim) {
    const int64_t count = std::exchange(shape_[dim], 1);
    for (int t = 0; t <= kMaxAxes; ++t) {
      auto& table = tables_[t];
      table.resize(span_ * count);
      for (int64_t i = count - 1; i >= 0; --i) {
        const uint32_t added = t != dim   ? 0
                               : dim == 0 ? uint32_t(i) * image_pitch_
                                          : firsts_[dim - 1][i];
        for (int64_t j = 0; j < span_; ++j) table[i * span_ + j] = table[j] + added;
      }
    }
    span_ *= count;
  }

  Trail trail_;
  Dims shape_, window_pitches_;
  uint32_t image_pitch_;
  int64_t span_;
  int spanned_;  // the first dimension in a span
  std::vector<uint32_t> firsts_[kMaxAxes];
  std::vector<uint32_t> tables_[kMaxAxes + 1];  // the bases, and the firsts of each axis
};

// Neighbouring windows often share a winner, so it takes turns among four parts of the run, rather
// than wait for each sum to pass through memory.
template <class Real>
void add_at(Real* sums, const uint32_t* positions, const Real* values, int64_t count) {
  const int64_t part = count / 4;
  for (int64_t i = 0; i < part; ++i) {
    for (int64_t j : {i, i + part, i + 2 * part, i + 3 * part}) sums[positions[j]] += values[j];
  }
  for (int64_t j = 4 * part; j < count; ++j) sums[positions[j]] += values[j];
}

class Following : public Job {
 public:
  Following(const Problem& problem, const InstructionSet& isa)
      : problem_(problem),
        isa_(isa),
        bytes_(size_of(problem.dtype)),
        x_pitches_(pitches_of(in_shape(problem.geometry))),
        y_pitches_(pitches_of(out_shape(problem.geometry))),
        tiling_(reaches_of(problem.geometry, problem.writes_input_shape()), problem.geometry.outer,
                problem.geometry.inner, appetite()) {}

  int64_t task_count() const override { return tiling_.count(); }

  void work(const Tasks& next) const override {
    static thread_local Tracker tracker;
    Scratch scratch;
    Tile::Signature signature{};
    while (const auto task = next()) {
      const Tile tile = tiling_[*task];
      const bool is_new = std::exchange(signature, tile.signature) != tile.signature;
      if (problem_.op == Op::kScatter) {
        bytes_ == 8 ? scatter<double>(tile, is_new, tracker, scratch)
                    : scatter<float>(tile, is_new, tracker, scratch);
      } else if (problem_.op == Op::kLocate) {
        locate(tile, is_new, tracker);
      } else {
        visit_bits(bytes_, [&]<class Bits>(Bits) { gather<Bits>(tile, is_new, tracker); });
      }
    }
  }

 private:
  Appetite appetite() const {
    if (problem_.op != Op::kScatter) return {bytes_, 1, kMostLanes / 2, 0, 0, 0, 0};
    return {.element_bytes = bytes_,
            .channel_unit = kMostLanes / 2,
            .result_bytes = std::max(bytes_, 4),
            .halo_weight = 4};
  }

  const void* offsets_at(int64_t index) const {
    return advanced(problem_.offsets, index, size_of(problem_.offset_dtype));
  }

  // A tile owns its elements, and visits every window that holds one of them.
  template <class Real>
  void scatter(const Tile& tile, bool is_new, Tracker& tracker, Scratch& scratch) const {
    const Dims shape = tile.result_shape();
    const int64_t size = volume(shape);
    if (size > INT32_MAX) throw std::bad_alloc();
    if (is_new) tracker.plan(problem_, tile, pitches_of(shape), uint32_t(size), kMostLanes - 1);
    scratch.clear();
    scratch.claim((size + kMostLanes) * sizeof(Real));
    auto* sums = reinterpret_cast<Real*>(scratch.data());
    std::memset(sums, 0, (size + kMostLanes) * sizeof(Real));

    const Place origin = tile.origin(0, y_pitches_, x_pitches_);
    const Conversions& conversions = isa_.conversions(problem_.dtype);
    tracker.run(isa_, offsets_at(origin.source), [&](int64_t at, auto* positions, int64_t count) {
      alignas(64) Real widened[kChunk];
      const void* values = advanced(problem_.source, origin.source + at, bytes_);
      if (bytes_ < 4) conversions.widen(std::exchange(values, widened), widened, count);
      add_at(sums, positions, static_cast<const Real*>(values), count);
    });
    for_each_run(shape, x_pitches_, [&](int64_t at, int64_t rank, int64_t count) {
      conversions.narrow(sums + rank, advanced(problem_.result, origin.result + at, bytes_), count);
    });
  }

  void locate(const Tile& tile, bool is_new, Tracker& tracker) const {
    Dims shape = in_shape(problem_.geometry);
    shape[kChannel] = 1;
    Dims pitches = pitches_of(shape);
    pitches[0] = pitches[kChannel] = 0;
    if (is_new) tracker.plan(problem_, tile, pitches, kMissing, 0);
    const Place origin = tile.origin(0, pitches, y_pitches_);
    const auto corner = uint32_t(origin.source);
    auto* indices = static_cast<uint32_t*>(problem_.result) + origin.result;
    tracker.run(isa_, offsets_at(origin.result), [&](int64_t at, auto* positions, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        indices[at + i] = positions[i] == kMissing ? kMissing : positions[i] + corner;
      }
    });
  }

  template <class Bits>
  void gather(const Tile& tile, bool is_new, Tracker& tracker) const {
    const Place origin = tile.origin(0, x_pitches_, y_pitches_);
    const Bits* x = static_cast<const Bits*>(problem_.source) + origin.source;
    Bits* y = static_cast<Bits*>(problem_.result) + origin.result;
    const void* offsets = offsets_at(origin.result);
    if (x_pitches_[0] < kMissing) {
      if (is_new) tracker.plan(problem_, tile, x_pitches_, kMissing, 0);
      return tracker.run(isa_, offsets, [&](int64_t at, auto* positions, int64_t count) {
        static constexpr Bits kZero = 0;
        for (int64_t i = 0; i < count; ++i) {
          y[at + i] = *(positions[i] == kMissing ? &kZero : x + positions[i]);
        }
      });
    }
    // Positions in such an image need 64 bits, so they are put together a coordinate at a time.
    std::vector<int64_t> indices(volume(tile.result_shape()));
    for (int dim = 1; dim < kDims; ++dim) {
      Dims unit{};
      unit[dim] = 1;
      tracker.plan(problem_, tile, unit, kMissing, 0);
      auto index = indices.begin();
      tracker.run(isa_, offsets, [&](int64_t at, auto* positions, int64_t count) {
        for (int64_t i = 0; i < count; ++i, ++index) {
          if (positions[i] != kMissing) *index += positions[i] * x_pitches_[dim];
          if (dim == kChannel) y[at + i] = positions[i] == kMissing ? 0 : x[*index];
        }
      });
    }
  }

  const Problem problem_;
  const InstructionSet& isa_;
  const int bytes_;
  const Dims x_pitches_, y_pitches_;
  const Tiling tiling_;
};

}  // namespace

std::unique_ptr<Job> plan_following(const Problem& problem, const InstructionSet& isa) {
  return std::make_unique<Following>(problem, isa);
}

}  // namespace jaxpool::cpu
