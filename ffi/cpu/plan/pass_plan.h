// Plans one pass over a tile: cuts it into boxes of alike windows, and orders their loops.
#pragma once

#include <vector>

#include "cpu/plan/axis_map.h"
#include "cpu/plan/layout.h"

namespace jaxpool::cpu {

// What a pass does along one pooled axis.
struct PassAxis {
  const AxisMap* map;
  bool pools = false;    // or else takes each position as it is
  bool divides = false;  // by the divisors of windows, which must then be what the results are
  int64_t first_result = 0, first_source = 0;  // where the tile lies
};

struct PassSpec {
  enum Method { kDirect, kScan, kWalk, kGatherGradient } method;
  Storage reads, writes;
  Dims shape;  // of the result
  Dims source_pitches, result_pitches;
  PassAxis axes[kMaxAxes];
  Divisor divisor_rule = Divisor::kConstant;
  double divisor = 1;
};

class PassPlan {
 public:
  void plan(const Reduction& kernels, const PassSpec& spec);

  void run(const Operands& operands) const;

  const PassSpec& spec() const { return spec_; }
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
  struct Segment {
    IndexPair at;
    Loop loop;
    Taps taps;
    int64_t divisor = 1;
    int width = 0;  // along the channels: the lanes in use
  };

  // Runs `box_count` boxes at each position of the loops that kernels leave to it.
  struct LoopNest {
    Loop loops[kDims - 2];
    size_t first_box, box_count;
  };
  struct LocatedBox {
    Box box;
    IndexPair at;
    int width;
  };
  using Loops = std::array<Loop, kDims>;

  Segment position(int axis, int64_t i) const;
  void segment_axis(int axis);
  void segment_channels();
  void list_taps(Box& box, TapShape shape);
  void add_boxes(LocatedBox like, Loops loops, bool shares_nest);

  PassSpec spec_;
  const Reduction* kernels_;
  Pass pass_;
  int64_t stack_bytes_;
  std::vector<Segment> segments_[kDims];
  std::vector<Window> windows_;
  std::vector<Tap> taps_;
  std::vector<std::pair<TapShape, int32_t>> tap_lists_;
  std::vector<LocatedBox> boxes_;
  std::vector<LoopNest> nests_;
};

}  // namespace jaxpool::cpu
