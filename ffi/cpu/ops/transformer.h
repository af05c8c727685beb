// Loads and stores boxes of a call's arrays. The reduction reads and writes *buffers* in their
// place, which are packed: their pitches are those of the box's shape.
#pragma once

#include "cpu/ops/patches.h"
#include "cpu/plan/transform_costs.h"
#include "cpu/runtime/scratch.h"

namespace jaxpool::cpu {

class Transformer {
 public:
  // The pointers of `call` may change between runs. `planned` is the same in the plan's axes.
  Transformer(const Problem& call, const Problem& planned, const InstructionSet& isa);

  // `to.offsets` gets the same box of the call's offsets, if the call reads any.
  void load(const Section& section, View to, Prefetcher& prefetcher) const;

  // The same for all pieces of a tile.
  void load(const Tile& tile, View to, Prefetcher& prefetcher) const;

  // `buffer` has these pitches, and may be changed. It is unused if results are not buffered.
  void store(const Section& section, char* buffer, const Dims& pitches) const;

  // Computes and stores a tile's results. `reduce(tile, buffer)` computes a tile into a buffer, or
  // into the call's result if that is null. To fold, it is also given other tiles in the margins.
  template <class Reduce>
  void produce(const Tiling& tiling, const Tile& tile, Reduce reduce) const {
    call_.store ? produce_stored(tiling, tile, std::ref(reduce)) : reduce(tile, nullptr);
  }

 private:
  using Reducing = std::function<void(const Tile&, char*)>;

  struct End : PaddedArray {
    End() = default;
    End(const Transform& transform, const Dims& padded_shape);

    TransferKernel converter, mapper;  // with a map or a prologue, the former only masks a buffer
  };

  void mask_in_place(const End& end, const Transform& transform, const Section& section,
                     char* buffer, const Dims& pitches) const;
  void produce_stored(const Tiling& tiling, const Tile& tile, const Reducing& reduce) const;
  Section own_part(Section section) const;
  template <class Visit>
  void for_each_holder_of_copies(const Tiling& tiling, const Tile& tile, int axis,
                                 Visit visit) const;
  void fold(const Tile& from, const char* terms, const Tile& to, char* sums) const;

  const Problem& call_;
  const int bytes_;  // in a buffer
  const uint64_t fill_;
  End source_, result_;
  End prologue_;  // the source, with terms for its entries
  TransferKernel offset_copier_ = nullptr;
};

}  // namespace jaxpool::cpu
