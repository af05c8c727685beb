#include "cuda/plan/planners.h"

namespace jaxpool::gpu {

std::optional<WholeImagesPlan> plan_whole_images(const Problem& problem, const Card& card) {
  const Geometry& geometry = problem.geometry;
  const int lanes = full_lanes(problem.dtype);
  const bool is_strided = geometry.axes[2].size >= kMinWholeImagesStride * geometry.axes[2].out;
  const bool reads_all = double(geometry.out_pixels()) * double(geometry.offset_count()) >=
                         double(geometry.in_pixels());
  if (!is_strided || !reads_all || geometry.outer % lanes != 0) return {};

  // A pack is one image for each lane.
  const int64_t results = geometry.out_pixels() * geometry.inner;
  const int64_t fitting =
      kMaxWholeImagesBytes / (geometry.in_pixels() * geometry.inner * kVectorBytes);
  const int64_t fair = ceil_div(geometry.outer / lanes, card.multiprocessors);
  const int64_t packs = std::min({fitting, fair, greater(1, kBlockThreads / results)});
  const int64_t min_windows =
      pools_whole_rows(geometry) ? kMinWholeImagesGlobalWindows : kMinWholeImagesWindows;
  if (packs * results < min_windows) return {};
  const int64_t rounds = ceil_div(packs * results, kBlockThreads);
  const int64_t warps = ceil_div(packs * results, rounds * kWarp);
  return WholeImagesPlan{int(packs * lanes), int(greater(warps * kWarp, kBlockThreads / 2))};
}

std::optional<TwoByTwoPlan> plan_two_by_two(const Problem& problem, const Card& card) {
  const Geometry& geometry = problem.geometry;
  const auto has_two_holders = [](const Axis& axis) {
    return axis.adaptive ? axis.out <= axis.size
                         : axis.dilation == 1 && axis.window <= 2 * axis.stride;
  };
  const int64_t images = std::min<int64_t>(
      {kMaxImagesPerThread, geometry.outer, geometry.in_elements() / card.threads()});
  if (images < kMinImagesPerThread || !geometry.axes[0].is_identity() ||
      !std::ranges::all_of(geometry.axes, has_two_holders)) {
    return {};
  }
  return TwoByTwoPlan{int(images - images % kMinImagesPerThread)};
}

}  // namespace jaxpool::gpu
