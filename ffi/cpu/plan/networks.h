// Networks of minima and maxima. They take no branch, so each lane of a vector can be a window.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <utility>

namespace jaxpool::cpu {

// The lesser of two wires goes to `low`, and the greater to `high`.
struct Exchange {
  uint16_t a, b, low, high;
};

// What is needed of a std::vector, which older compilers cannot use in constant expressions.
template <class T, int kCapacity>
class List {
 public:
  constexpr List(std::initializer_list<T> items = {}) {
    for (const T& item : items) push_back(item);
  }
  constexpr void push_back(T item) { items_[size_++] = item; }
  constexpr int size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr T operator[](int i) const { return items_[i]; }
  constexpr const T* begin() const { return items_; }
  constexpr const T* end() const { return items_ + size_; }

 private:
  T items_[kCapacity] = {};
  int size_ = 0;
};

// For windows of at most 128 taps.
template <int kTaps>
class Network {
 public:
  static constexpr int kMaxExchanges = 12 * kTaps, kMaxWires = 2 * (kTaps + kMaxExchanges);
  using Wires = List<int, kTaps>;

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
    for (int i = 0; i + 1 < evens.size() || i < odds.size(); ++i) {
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
  template <class Wanted>
  constexpr void keep_only(const Wanted& wanted) {
    bool is_needed[kMaxWires] = {}, is_kept[kMaxExchanges] = {};
    for (const int wire : wanted) is_needed[wire] = true;
    const auto all = std::exchange(exchanges, {});
    for (int i = all.size() - 1; i >= 0; --i) {
      is_kept[i] = is_needed[all[i].low] || is_needed[all[i].high];
      if (is_kept[i]) is_needed[all[i].a] = is_needed[all[i].b] = true;
    }
    for (int i = 0; i < all.size(); ++i) {
      if (is_kept[i]) exchanges.push_back(all[i]);
    }
  }

  List<Exchange, kMaxExchanges> exchanges;
  int wire_count;

 private:
  static constexpr Wires every_other(const Wires& wires, int first) {
    Wires some;
    for (int i = first; i < wires.size(); i += 2) some.push_back(wires[i]);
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
template <int kSide>
class MedianNetwork : public Network<kSide * kSide> {
 public:
  using Wires = typename Network<kSide * kSide>::Wires;
  static constexpr int kWindows = median_rows(kSide), kRows = kWindows + kSide - 1;

  constexpr MedianNetwork() : Network<kSide * kSide>(kRows * kSide, true) {
    split(rows(kWindows - 1, kSide - kWindows + 1), kSide * kSide / 2, 0, kWindows);
    this->keep_only(medians);
  }

  Wires medians;

 private:
  constexpr Wires rows(int first, int count) {
    if (count > 1) {
      const Wires upper = rows(first, count / 2);
      return this->merged(upper, rows(first + count / 2, count - count / 2));
    }
    if (rows_[first].empty()) rows_[first] = this->sorted(first * kSide, kSide);
    return rows_[first];
  }

  // `shared` is what `count` windows have in common. Their medians have that rank in it and in the
  // rows still to come.
  constexpr void split(const Wires& shared, int rank, int first, int count) {
    const int dropped = std::max(0, rank - (count - 1) * kSide), half = count / 2;
    Wires kept;
    for (int i = dropped; i <= rank && i < shared.size(); ++i) kept.push_back(shared[i]);
    if (count == 1) return medians.push_back(kept[0]);
    split(this->merged(kept, rows(first + half - 1, half)), rank - dropped, first, half);
    split(this->merged(kept, rows(first + kSide, half)), rank - dropped, first + half, half);
  }

  Wires rows_[kRows];
};

}  // namespace jaxpool::cpu
