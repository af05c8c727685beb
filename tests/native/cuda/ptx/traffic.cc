#include "ptx/traffic.h"

#include <algorithm>
#include <set>

namespace ptx {

void GlobalTraffic::add(const Register& addresses, Mask mask, int bytes) {
  std::set<uint64_t> starts, touched;
  for_lanes(mask, [&](int lane) {
    starts.insert(addresses.lanes[lane]);
    touched.insert(addresses.lanes[lane] / kSectorBytes);
  });
  ++accesses;
  used_bytes += starts.size() * bytes;
  sectors += touched.size();
}

// Lanes go through the banks in groups that ask for one word of each bank at most.
void SharedTraffic::add(const Register& addresses, Mask mask, int bytes) {
  constexpr int kBanks = 32, kWordBytes = 4;
  const int group = kBanks / std::max(1, bytes / kWordBytes);
  for (int first = 0; first < kLanes; first += group) {
    std::set<uint64_t> words;
    for_lanes(mask & kAllLanes >> (kLanes - group) << first, [&](int lane) {
      for (int at = 0; at < bytes; at += kWordBytes) {
        words.insert((addresses.lanes[lane] + at) / kWordBytes);
      }
    });
    int words_in_bank[kBanks] = {};
    for (const uint64_t word : words) ++words_in_bank[word % kBanks];
    passes += std::ranges::max(words_in_bank);
    passes_without_conflicts += !words.empty();
  }
}

}  // namespace ptx
