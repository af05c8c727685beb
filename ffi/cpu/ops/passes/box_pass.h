// The usual way to run a pass: the tile is cut into boxes of alike windows, whose loops are
// ordered.
#pragma once

#include <vector>

#include "cpu/ops/passes/row_permutations.h"
#include "cpu/ops/passes/sized_pass.h"

namespace jaxpool::cpu {

class BoxPass {
 public:
  void plan(const Kernels& kernels, const SizedPass& pass);

  void run(const Operands& operands) const;

  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t prefetch_steps() const { return prefetch_steps_; }

 private:
  // What alike windows share along one axis. Going backward, `digit` is the element's in the first
  // window that holds it, and `digit_limit` the most it can be: less where padding comes first.
  struct Taps {
    int32_t count = 1, digit = 0, digit_limit = 0;
    bool operator==(const Taps&) const = default;
  };
  using TapShape = std::array<Taps, kMaxAxes>;

  // Evenly spaced, alike positions along one dimension.
  struct Segment {
    IndexPair at;
    Loop loop;
    Taps taps;
    int64_t divisor = 1;
  };

  // Runs `box_count` boxes at each position of the loops that kernels leave to it.
  struct LoopNest {
    Loop loops[kDims - 2];
    size_t first_box, box_count;
  };
  struct LocatedBox {
    Box box;
    IndexPair at;
  };
  using Loops = std::array<Loop, kDims>;

  Segment position(int axis, int64_t i) const;
  void segment_axis(int axis);
  void segment_channels();
  void list_windows(int axis);
  void list_taps(Box& box, TapShape shape);
  void add_boxes(LocatedBox like, Loops loops, bool shares_nest);
  Kernel kernel(const Reduction& reduction) const;

  SizedPass pass_;
  const Reduction* kernels_;
  KernelArguments arguments_;
  bool is_narrow_;  // with fewer channels than lanes
  bool is_direct_;  // or else it takes the scan's kernel, which compensates long sums
  int64_t tap_pitches_[kMaxAxes];
  uint32_t digit_weights_[kMaxAxes];
  int64_t scratch_bytes_, prefetch_steps_;
  std::vector<Segment> segments_[kDims];
  std::vector<Block> blocks_;
  std::vector<Window> windows_;
  RowPermutations permutations_;
  std::vector<Tap> taps_;
  std::vector<std::pair<TapShape, int32_t>> tap_lists_;
  std::vector<LocatedBox> boxes_;
  std::vector<LoopNest> nests_;
};

}  // namespace jaxpool::cpu
