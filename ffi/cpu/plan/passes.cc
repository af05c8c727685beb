#include "cpu/plan/passes.h"

#include <cmath>

namespace jaxpool::cpu {

std::vector<DoublingLevel> doubling_levels(int64_t window, bool adds) {
  std::vector<DoublingLevel> levels;
  while (window > kMaxUndoubledTaps) {
    // The fewest loads and stores for the most growth.
    const auto price = [&](int64_t copies) {
      return (double(copies + (adds ? window % copies : 0)) + kLevelCost) /
             std::log(double(copies));
    };
    const int64_t copies =
        std::min({3, 4, 5, 6}, [&](int a, int b) { return price(a) < price(b); });
    const int64_t shorter = adds ? window / copies : ceil_div(window, copies);
    levels.push_back({window, adds ? copies : ceil_div(window, shorter)});
    window = shorter;
  }
  if (window > 1 || levels.empty()) levels.push_back({window, window});
  std::ranges::reverse(levels);
  return levels;
}

}  // namespace jaxpool::cpu
