// Plans one pass over a tile: cuts it into boxes of alike windows, and orders their loops.
#pragma once

#include <vector>

#include "cpu/layout.h"
#include "cpu/reach.h"

namespace jaxpool::cpu {

// What a pass does along one pooled axis.
struct Treatment {
  const Reach* reach;
  bool pools = false;    // or else takes each position as it is
  bool divides = false;  // by the divisors of windows, which must then be what the results are
  int64_t first_result = 0, first_source = 0;  // where the tile lies
};

struct StageSpec {
  enum Method { kDirect, kScan, kWalk, kCollect } method;
  Storage reads, writes;
  Dims shape;  // of the result
  Dims source_pitches, result_pitches;
  Treatment axes[kMaxAxes];
  Divisor divisor_rule = Divisor::kConstant;
  double divisor = 1;
};

class Stage {
 public:
  void plan(const Reduction& kernels, const StageSpec& spec);

  void run(const Operands& operands) const;

  const StageSpec& spec() const { return spec_; }
  int64_t stack_bytes() const { return stack_bytes_; }

 private:
  // What alike windows share along one axis. Going backward, `digit` is the element's in the first
  // window that holds it, and `digit_limit` the most it can be: less where padding comes first.
  struct Taps {
    int32_t count = 1, digit = 0, digit_limit = 0;
    bool operator==(const Taps&) const = default;
  };
  using TapShape = std::array<Taps, kMaxAxes>;

  // Evenly spaced, alike positions along one dimension.
  struct Stretch {
    Place at;
    Loop loop;
    Taps taps;
    int64_t divisor = 1;
    int width = 0;  // along the channels: the lanes in use
  };

  // Runs `box_count` boxes at each position of the loops that kernels leave to it.
  struct Sweep {
    Loop loops[kDims - 2];
    size_t first_box, box_count;
  };
  struct PlacedBox {
    Box box;
    Place at;
    int width;
  };
  using Loops = std::array<Loop, kDims>;

  Stretch position(int axis, int64_t i) const;
  void stretch_axis(int axis);
  void stretch_channels();
  void list_taps(Box& box, TapShape shape);
  void add_boxes(PlacedBox like, Loops loops, bool share_a_sweep);

  StageSpec spec_;
  const Reduction* kernels_;
  Pass pass_;
  int64_t stack_bytes_;
  std::vector<Stretch> stretches_[kDims];
  std::vector<Window> windows_;
  std::vector<Tap> taps_;
  std::vector<std::pair<TapShape, int32_t>> tap_lists_;
  std::vector<PlacedBox> boxes_;
  std::vector<Sweep> sweeps_;
};

}  // namespace jaxpool::cpu
