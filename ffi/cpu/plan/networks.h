// Networks of minima and maxima. They take no branch, so each lane of a vector can be a window.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace jaxpool::cpu {

// The lesser of two wires goes to `low`, and the greater to `high`.
struct Exchange {
  uint16_t a, b, low, high;
};

class Network {
 public:
  using Wires = std::vector<int>;

  // If it `shares`, no wire is written twice, so that a sorted list can go into several merges.
  constexpr Network(int inputs, bool shares) : wire_count(inputs), shares_(shares) {}

  // Batcher's odd-even merge, for lists of any length.
  constexpr Wires merged(const Wires& a, const Wires& b) {
    if (a.empty()) return b;
    if (b.empty()) return a;
    if (a.size() + b.size() == 2) return exchanged(a[0], b[0]);
    const Wires evens = merged(every_other(a, 0), every_other(b, 0));
    const Wires odds = merged(every_other(a, 1), every_other(b, 1));
    Wires all{evens[0]};
    for (size_t i = 0; i + 1 < evens.size() || i < odds.size(); ++i) {
      if (i + 1 < evens.size() && i < odds.size()) {
        for (const int wire : exchanged(odds[i], evens[i + 1])) all.push_back(wire);
      } else {
        all.push_back(i < odds.size() ? odds[i] : evens[i + 1]);
      }
    }
    return all;
  }

  constexpr Wires sorted(int first, int count) {
    if (count == 1) return {first};
    const Wires low = sorted(first, count / 2);
    return merged(low, sorted(first + count / 2, count - count / 2));
  }

  // Drops the exchanges on which none of these wires depends.
  constexpr void keep_only(const Wires& wanted) {
    std::vector<char> is_needed(wire_count);
    for (const int wire : wanted) is_needed[wire] = true;
    std::vector<Exchange> kept;
    for (auto each = exchanges.rbegin(); each != exchanges.rend(); ++each) {
      if (!is_needed[each->low] && !is_needed[each->high]) continue;
      is_needed[each->a] = is_needed[each->b] = true;
      kept.push_back(*each);
    }
    exchanges.assign(kept.rbegin(), kept.rend());
  }

  std::vector<Exchange> exchanges;
  int wire_count;

 private:
  static constexpr Wires every_other(const Wires& wires, size_t first) {
    Wires some;
    for (size_t i = first; i < wires.size(); i += 2) some.push_back(wires[i]);
    return some;
  }

  constexpr Wires exchanged(int a, int b) {
    const int low = shares_ ? wire_count++ : a, high = shares_ ? wire_count++ : b;
    exchanges.push_back({uint16_t(a), uint16_t(b), uint16_t(low), uint16_t(high)});
    return {low, high};
  }

  bool shares_;
};

// How many square windows, one below the other, share a network.
constexpr int median_rows(int side) { return side - 1; }

// The medians of such windows, after Adams (2021). The inputs are their rows, in order. Each row is
// sorted once. The rows that all windows hold are merged once, and what cannot be a median is
// dropped. Then each half of the windows merges in the rows that it shares, and so on.
class MedianNetwork : public Network {
 public:
  explicit constexpr MedianNetwork(int side)
      : Network((median_rows(side) + side - 1) * side, true), side_(side) {
    const int windows = median_rows(side);
    rows_.resize(windows + side - 1);
    split(rows(windows - 1, side - windows + 1), side * side / 2, 0, windows);
    keep_only(medians);
  }

  Wires medians;

 private:
  constexpr Wires rows(int first, int count) {
    if (count > 1) {
      const Wires upper = rows(first, count / 2);
      return merged(upper, rows(first + count / 2, count - count / 2));
    }
    if (rows_[first].empty()) rows_[first] = sorted(first * side_, side_);
    return rows_[first];
  }

  // `shared` is what `count` windows have in common. Their medians have that rank in it and in the
  // rows still to come.
  constexpr void split(const Wires& shared, int rank, int first, int count) {
    const int dropped = std::max(0, rank - (count - 1) * side_), half = count / 2;
    const Wires kept(shared.begin() + dropped,
                     shared.begin() + std::min(rank + 1, int(shared.size())));
    if (count == 1) return medians.push_back(kept[0]);
    split(merged(kept, rows(first + half - 1, half)), rank - dropped, first, half);
    split(merged(kept, rows(first + side_, half)), rank - dropped, first + half, half);
  }

  int side_;
  std::vector<Wires> rows_;
};

}  // namespace jaxpool::cpu
