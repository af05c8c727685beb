// Goes from offsets to the elements that they name. Vectors find the positions; only the loads and
// stores are scalar, so the cost does not depend on the window or the layout.
#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/ops/jobs.h"
#include "cpu/ops/offset_decoder.h"
#include "cpu/ops/tile_prefetch.h"
#include "cpu/ops/transformer.h"

namespace jaxpool::cpu {
namespace {

constexpr uint32_t kMissing = UINT32_MAX;
constexpr int kParts = 4;

// Neighbouring windows often share a winner, so it takes turns among the parts of the run, rather
// than wait for each sum to pass through memory.
template <class Sum, class Real>
void add_at(Sum* sums, const uint32_t* positions, const Real* values, int64_t count,
            Prefetcher& shared) {
  Prefetcher prefetcher = shared;
  const int64_t part = count / kParts;
  for (int64_t i = 0; i < part; ++i) {
    prefetcher.step();
    uint32_t at[kParts];
    for (int k = 0; k < kParts; ++k) at[k] = positions[i + k * part];
    for (int k = 0; k < kParts; ++k) sums[at[k]] += values[i + k * part];
  }
  for (int64_t j = kParts * part; j < count; ++j) sums[positions[j]] += values[j];
  shared = prefetcher;
}

class GatherScatter : public WindowJob {
 public:
  struct State {
    OffsetDecoder decoder;
    TilePrefetch prefetch;
  };

  GatherScatter(const GatherScatterPlan& plan, const Problem& problem, const InstructionSet& isa)
      : WindowJob(problem, isa),
        bytes_(size_of(problem.dtype)),
        x_pitches_(pitches_of(in_shape(problem.geometry))),
        y_pitches_(pitches_of(out_shape(problem.geometry))),
        kernel_(plan.kernel),
        tiling_(plan.tiling),
        prefetches_(plan.prefetches),
        forcing_(plan.forcing),
        transformer_(this->problem, problem, isa) {}

  int64_t task_count() const override { return tiling_.count(); }

  std::unique_ptr<Worker> worker() const override { return worker_for<State>(*this); }

  void run(int64_t task, State& state) const {
    OffsetDecoder& decoder = state.decoder;
    const Tile tile = tiling_[task];
    switch (kernel_) {
      case GatherScatterPlan::kGather:
        return visit_bits(bytes_, [&]<class Bits>(Bits) { gather<Bits>(tile, decoder); });
      case GatherScatterPlan::kLocate:
        return locate(tile, decoder);
      case GatherScatterPlan::kScatterAdd:
      case GatherScatterPlan::kScatterAddWide:
        return transformer_.produce(tiling_, tile, [&](const Tile& part, char* buffer) {
          const auto scatter = kernel_ == GatherScatterPlan::kScatterAdd
                                   ? &GatherScatter::scatter_add<float, float>
                               : bytes_ == 8 ? &GatherScatter::scatter_add<double, double>
                                             : &GatherScatter::scatter_add<double, float>;
          (this->*scatter)(part, buffer, task, state);
        });
      case GatherScatterPlan::kScatterStore:
        return visit_bits(bytes_, [&]<class Bits>(Bits) { scatter_store<Bits>(tile, decoder); });
    }
  }

 private:
  const void* offsets_at(int64_t index) const {
    return advanced(problem.offsets, index, size_of(problem.offset_dtype));
  }

  // Calls visit(index, positions, count) for the windows that hold a tile's elements. Long rows of
  // them are decoded in parts, which bounds the decoder's tables.
  template <class Visit>
  void for_each_holder(const Tile& tile, OffsetDecoder& decoder, const Dims& pitches, uint32_t miss,
                       uint32_t miss_spread, Visit visit) const {
    const Run all = tile.bands[kLastAxis].sources;
    const int64_t longest = ceil_div(kLongSpan, tile.channels.count);
    Tile part = tile;
    for (int64_t done = 0; done < all.count; done += longest) {
      part.bands[kLastAxis].sources = {all.first + done, lesser(longest, all.count - done)};
      if (all.count > longest) decoder.forget();
      decoder.plan(problem, part, pitches, miss, miss_spread);
      const int64_t origin = part.origin(0, y_pitches_, x_pitches_).source;
      decoder.run(isa, offsets_at(origin),
                  [&](int64_t at, const uint32_t* positions, int64_t count) {
                    visit(origin + at, positions, count);
                  });
    }
  }

  // A tile owns its elements, and visits every window that holds one of them. It widens what it
  // reads by itself, which is all that a load can ask of a scatter.
  template <class Sum, class Real>
  void scatter_add(const Tile& tile, char* buffer, int64_t task, State& state) const {
    const Dims shape = tile.result_shape();
    const int64_t size = volume(shape);
    if (size > INT32_MAX) throw std::bad_alloc();
    Scratch scratch;
    scratch.claim((size + kMaxLanes) * sizeof(Sum));
    const int64_t lag = plan_joining(problem, tile.source_shape(), forcing_).lag;
    const int64_t slot_count = round_up(lag, kMaxLanes) + kMaxLanes,
                  slots = scratch.claim(slot_count * 8);
    auto* sums = reinterpret_cast<Sum*>(scratch.data());
    auto* slot_positions = reinterpret_cast<uint32_t*>(scratch.data() + slots);
    auto* slot_values = reinterpret_cast<float*>(slot_positions + slot_count);
    std::fill_n(slot_positions, slot_count, uint32_t(size));
    std::fill_n(slot_values, slot_count, 0);
    WaitingTerms waiting{{slot_positions, slot_values}, lag, 0, 0, uint32_t(size)};
    std::memset(sums, 0, (size + kMaxLanes) * sizeof(Sum));

    Prefetcher prefetcher, idle;
    const int64_t per_step = lag ? isa.machine.vector_bytes / sizeof(float) : kParts;
    if (const int64_t steps = volume(tile.source_shape()) / per_step; prefetches_) {
      prefetcher =
          state.prefetch.plan(problem, problem, tile, tiling_[task + 1], {false, steps, steps});
    }
    const DType given = problem.load ? problem.load->dtype : problem.dtype;
    const auto widen = isa.conversions(given).widen;
    const auto narrow = isa.conversions(problem.dtype).narrow;
    const auto add = [&](int64_t at, const uint32_t* positions, int64_t count) {
      alignas(64) Real widened[kDecodedAtOnce];
      const void* values = advanced(problem.source, at, size_of(given));
      if (size_of(given) < 4) widen(std::exchange(values, widened), widened, count);
      if (!lag) return add_at(sums, positions, static_cast<const Real*>(values), count, prefetcher);
      alignas(64) uint32_t ready_positions[kDecodedAtOnce + kMaxLanes];
      alignas(64) float ready_values[kDecodedAtOnce + kMaxLanes];
      count = isa.join_terms(waiting, positions, static_cast<const float*>(values), count,
                             {ready_positions, ready_values}, prefetcher);
      add_at(sums, ready_positions, ready_values, count, idle);
    };
    for_each_holder(tile, state.decoder, pitches_of(shape), uint32_t(size), lag ? 0 : kMaxLanes - 1,
                    add);
    add_at(sums, slot_positions, slot_values, lag, idle);
    char* corner =
        buffer ? buffer
               : advanced(problem.result, tile.origin(0, y_pitches_, x_pitches_).result, bytes_);
    for_each_run(shape, buffer ? pitches_of(shape) : x_pitches_,
                 [&](int64_t at, int64_t rank, int64_t count) {
                   char* result = advanced(corner, at, bytes_);
                   if constexpr (std::is_same_v<Sum, Real>)
                     return narrow(sums + rank, result, count);
                   if (bytes_ == sizeof(Real))
                     return void(std::copy_n(sums + rank, count, reinterpret_cast<Real*>(result)));
                   for (int64_t i = 0; i < count; i += kDecodedAtOnce) {
                     alignas(64) Real rounded[kDecodedAtOnce];
                     const int64_t part = lesser(kDecodedAtOnce, count - i);
                     std::copy_n(sums + rank + i, part, rounded);
                     narrow(rounded, advanced(result, i, bytes_), part);
                   }
                 });
  }

  // A scatter from windows that do not overlap has nothing to add up.
  template <class Bits>
  void scatter_store(const Tile& tile, OffsetDecoder& decoder) const {
    const IndexPair origin = tile.origin(0, y_pitches_, x_pitches_);
    const Bits* y = static_cast<const Bits*>(problem.source);
    Bits* x = static_cast<Bits*>(problem.result) + origin.result;
    for_each_run(tile.result_shape(), x_pitches_,
                 [&](int64_t at, int64_t, int64_t count) { std::fill_n(x + at, count, 0); });
    for_each_holder(tile, decoder, x_pitches_, kMissing, 0,
                    [&](int64_t at, auto* positions, int64_t count) {
                      for (int64_t i = 0; i < count; ++i) {
                        if (positions[i] != kMissing) x[positions[i]] = y[at + i];
                      }
                    });
  }

  void locate(const Tile& tile, OffsetDecoder& decoder) const {
    Dims shape = in_shape(problem.geometry);
    shape[kChannel] = 1;
    Dims pitches = pitches_of(shape);
    pitches[0] = pitches[kChannel] = 0;
    decoder.plan(problem, tile, pitches, kMissing, 0);
    const IndexPair origin = tile.origin(0, pitches, y_pitches_);
    auto* indices = static_cast<uint32_t*>(problem.result) + origin.result;
    const auto copy = [&](int64_t at, auto* positions, int64_t count) {
      std::copy_n(positions, count, indices + at);
    };
    decoder.run(isa, offsets_at(origin.result), copy, uint32_t(origin.source));
  }

  template <class Bits>
  void gather(const Tile& tile, OffsetDecoder& decoder) const {
    const IndexPair origin = tile.origin(0, x_pitches_, y_pitches_);
    const Bits* x = static_cast<const Bits*>(problem.source) + origin.source;
    Bits* y = static_cast<Bits*>(problem.result) + origin.result;
    const void* offsets = offsets_at(origin.result);
    if (x_pitches_[0] < kMissing) {
      decoder.plan(problem, tile, x_pitches_, kMissing, 0);
      return decoder.run(isa, offsets, [&](int64_t at, auto* positions, int64_t count) {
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
      decoder.plan(problem, tile, unit, kMissing, 0);
      auto index = indices.begin();
      decoder.run(isa, offsets, [&](int64_t at, auto* positions, int64_t count) {
        for (int64_t i = 0; i < count; ++i, ++index) {
          if (positions[i] != kMissing) *index += positions[i] * x_pitches_[dim];
          if (dim == kChannel) y[at + i] = positions[i] == kMissing ? 0 : x[*index];
        }
      });
    }
  }

  const int bytes_;
  const Dims x_pitches_, y_pitches_;
  const GatherScatterPlan::Kernel kernel_;
  const Tiling tiling_;
  const bool prefetches_;
  const Forcing forcing_;
  const Transformer transformer_;
};

}  // namespace

std::unique_ptr<WindowJob> make_job(const GatherScatterPlan& plan, const Problem& problem,
                                    const InstructionSet& isa) {
  return std::make_unique<GatherScatter>(plan, problem, isa);
}

}  // namespace jaxpool::cpu
