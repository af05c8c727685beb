// Where the lanes of a pack lie in an array: the kinds of Lanes in cuda/plan/plan.h.
#pragma once

#include "cuda/kernels/pack.h"

namespace jaxpool::gpu {

template <int N>
struct ChannelLanes {
  static constexpr Lanes kKind = N > 1 ? Lanes::kChannels : Lanes::kOne;
  static constexpr int kCount = N, kChannels = N;

  ChannelLanes() = default;
  ChannelLanes(int64_t /*images*/, int64_t /*elements*/) {}

  template <class Bits>
  JAXPOOL_DEVICE Pack<Bits, N> load(const Bits* address) const {
    return gpu::load<N>(address);
  }
  template <class Bits, class Held>
  JAXPOOL_DEVICE void store(Bits* address, const Pack<Held, N>& pack) const {
    gpu::store(address, pack.template as<Bits>());
  }
};

enum class Memory : bool { kGlobal, kShared };

// Each lane takes its own share of the images. If they do not divide evenly, the last shares
// overlap, and a few results are written twice with the same bits.
template <int N, Memory kMemory = Memory::kGlobal>
class ImageLanes {
 public:
  static constexpr Lanes kKind = Lanes::kImages;
  static constexpr int kCount = N, kChannels = 1;

  ImageLanes(int64_t images, int64_t elements) {
    const int64_t share = ceil_div(images, N);
    for (int lane = 0; lane < N; ++lane) {
      starts_[lane] = int(lesser(lane * share, images - share) * (elements / images));
    }
  }

  template <class Bits>
  JAXPOOL_DEVICE Pack<Bits, N> load(const Bits* address) const {
    return Pack<Bits, N>::of([&](int lane) {
      return kMemory == Memory::kShared ? address[start(lane)] : read_only(address + start(lane));
    });
  }
  template <class Bits, class Held>
  JAXPOOL_DEVICE void store(Bits* address, const Pack<Held, N>& pack) const {
    JAXPOOL_UNROLL
    for (int lane = 0; lane < N; ++lane) address[start(lane)] = Bits(pack[lane]);
  }

 private:
  JAXPOOL_DEVICE int start(int lane) const { return lane == 0 ? 0 : starts_[lane]; }

  int starts_[N];
};

// The lanes of arrays shaped like a pool's input, and like its output.
template <class Kind>
struct LanesOfCall {
  LanesOfCall(const Kind& x, const Kind& y) : x(x), y(y) {}
  explicit LanesOfCall(const Geometry& geometry)
      : x(geometry.outer, geometry.in_elements()), y(geometry.outer, geometry.out_elements()) {}

  Kind x, y;
};

// Stores packs at one index, of whichever array it is given.
template <class Kind, class Index>
struct StoreAt {
  JAXPOOL_DEVICE void operator()(auto* array, const auto& pack) const {
    lanes.store(array + index, pack);
  }

  const Kind& lanes;
  Index index;
};

// Calls `use` with the LanesOfCall that a plan names. Untuned types may lack vectors.
template <class T, bool kHasVectors = Tuned<T>, class Use>
void visit_lanes(Lanes lanes, const Geometry& geometry, Use use) {
  if (lanes == Lanes::kOne) return use(LanesOfCall<ChannelLanes<1>>(geometry));
  if constexpr (kHasVectors) {
    if (lanes == Lanes::kChannels) return use(LanesOfCall<ChannelLanes<kFullLanes<T>>>(geometry));
  }
  if constexpr (Tuned<T>) {
    if (lanes == Lanes::kImages) return use(LanesOfCall<ImageLanes<kFullLanes<T>>>(geometry));
  }
  no_kernel();
}

}  // namespace jaxpool::gpu
