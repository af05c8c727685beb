// Plans in words.
#include <sstream>

#include "cuda/plan/shapes.h"

namespace jaxpool::gpu {
namespace {

struct Writer {
  void write(Lanes lanes) {
    if (lanes == Lanes::kOne) return;
    text << ", " << lane_count(lanes, dtype)
         << (lanes == Lanes::kChannels ? " channels"
             : lanes == Lanes::kImages ? " images"
                                       : " pixels")
         << " a thread";
  }
  void write(const TileSize& tile) {
    text << ", tiles of " << tile.planes << "x" << tile.rows << "x" << tile.columns << "x"
         << tile.packs;
  }

  void operator()(const DirectPlan& plan) {
    text << "direct";
    write(plan.lanes);
  }
  void operator()(const DisjointPlan& plan) {
    text << "disjoint";
    write(plan.lanes);
  }
  void operator()(const StripPlan& plan) {
    const StripShape& shape = kStripShapes[plan.shape];
    text << "strip " << shape.height() << "x" << shape.window << "/" << shape.stride << " of "
         << plan.rows_per_strip << " rows";
    write(shape.lanes);
  }
  void operator()(const SeparablePlan& plan) {
    text << "separable";
    write(plan.tile);
    write(plan.lanes);
  }
  void operator()(const SlicesPlan& plan) {
    text << "separable in " << full_lanes(dtype) << " slices";
    write(plan.middle.tile);
  }
  void operator()(const SeparableScatterPlan& plan) {
    text << "separable scatter";
    write(plan.tile);
  }
  void operator()(const BlockReducePlan& plan) {
    text << "block reduce by " << plan.rows << "x" << plan.columns << " threads";
    if (plan.splits() > 1) text << " in " << plan.splits() << " blocks";
    write(plan.lanes);
  }
  void operator()(GlobalPlan) { text << "global"; }
  void operator()(WholeImagesPlan plan) {
    text << "whole images, " << plan.images_per_block << " a block";
  }
  void operator()(TwoByTwoPlan plan) {
    text << "two by two, " << plan.images_per_thread << " images a thread";
  }
  void operator()(ScanPlan) { text << "scan"; }
  void operator()(IndexingPlan) { text << "indexing"; }

  DType dtype;
  std::ostringstream text{};
};

}  // namespace

std::string to_string(const Plan& plan, const Problem& problem) {
  if (problem.result_elements() == 0) return "nothing to compute";
  Writer writer{problem.dtype};
  std::visit(writer, plan.kernel);
  if (plan.has_wide_indices) writer.text << ", 64-bit indices";
  const int64_t parts = ceil_div(problem.geometry.outer, plan.images_per_launch);
  if (parts > 1) writer.text << ", in " << parts << " parts";
  return writer.text.str();
}

}  // namespace jaxpool::gpu
