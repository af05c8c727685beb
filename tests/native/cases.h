// Random calls, drawn so that every kernel and every edge turns up often.
#pragma once

#include <numeric>
#include <sstream>

#include "arrays.h"
#include "common/problem.h"

namespace jaxpool::test {

struct Case {
  int64_t outer, inner;
  std::vector<Axis> axes;
  DType dtype;
  bool minimum;
  Activation activation;
  Divisor rule;
  double divisor;
  int skew;

  int64_t product(int64_t (*of)(const Axis&)) const {
    int64_t product = 1;
    for (const Axis& axis : axes) product *= of(axis);
    return product;
  }
  int64_t in_pixels() const {
    return product([](const Axis& axis) { return axis.size; });
  }
  int64_t out_pixels() const {
    return product([](const Axis& axis) { return axis.out; });
  }
  int64_t offset_count() const {
    return product([](const Axis& axis) { return axis.radix(); });
  }

  std::vector<int64_t> axis_fields() const {
    std::vector<int64_t> fields;
    for (const Axis& a : axes) {
      fields.insert(fields.end(), {a.size, a.out, a.window, a.stride, a.dilation, a.pad_low,
                                   a.pad_high, a.adaptive});
    }
    return fields;
  }

  double empty_extremum() const {
    if (dtype == DType::kU8) return minimum ? UINT8_MAX : 0;
    if (dtype == DType::kU16) return minimum ? UINT16_MAX : 0;
    if (!is_float(dtype)) {
      const double half = std::ldexp(1, 8 * size_of(dtype) - 1);
      return minimum ? half - 1 : -half;
    }
    return (minimum ? 1 : -1) * (dtype == DType::kF8E4M3FN ? 448 : INFINITY);
  }

  // Through the checks that handlers make.
  Problem problem(Op op, DType dtype, void* source, void* result, DType offset_dtype,
                  void* offsets) const {
    std::vector<int64_t> fields = axis_fields(), x{outer}, y{outer};
    for (const Axis& a : axes) x.push_back(a.size), y.push_back(a.out);
    x.push_back(inner), y.push_back(inner);
    const bool is_backward = Problem{.op = op, .geometry = {}}.writes_input_shape();
    std::vector<Buffer> operands, results{{dtype, is_backward ? x : y, result}};
    if (op != Op::kLocate) operands.push_back({dtype, is_backward ? y : x, source});
    if (op != Op::kExtremum && op != Op::kSum && op != Op::kSpread) {
      (op == Op::kExtremumOffsets ? results : operands).push_back({offset_dtype, y, offsets});
    }
    return describe(op, {1, fields, minimum, int32_t(activation), int32_t(rule), divisor}, operands,
                    results);
  }

  std::string text() const {
    std::ostringstream text;
    text << "dtype " << int(dtype) << ", outer " << outer << ", inner " << inner << ", minimum "
         << minimum << ", activation " << int(activation) << ", divisor " << int(rule) << " x "
         << divisor << ", skew " << skew;
    for (const Axis& a : axes) {
      text << "\n  " << a.size << " -> " << a.out << (a.adaptive ? " adaptive" : "") << ", window "
           << a.window << ", stride " << a.stride << ", dilation " << a.dilation << ", padding "
           << a.pad_low << " " << a.pad_high;
    }
    return text.str();
  }
};

inline Axis sliding(int64_t size, int64_t window, int64_t stride = 1, int64_t pad_low = 0,
                    int64_t pad_high = 0, int64_t dilation = 1, bool ceil_mode = false) {
  Axis axis{size, 1, window, stride, dilation, pad_low, pad_high};
  const int64_t slack = size + pad_low + pad_high - axis.extent();
  axis.out = (ceil_mode ? ceil_div(slack, stride) : floor_div(slack, stride)) + 1;
  return axis;
}

inline Axis bins(int64_t size, int64_t out) {
  return {size, out, ceil_div(out - std::gcd(size, out) + size, out), 1, 1, 0, 0, true};
}

enum Family { kAnything, kModel, kLarge, kGlobal, kBins, kMixed };

inline Axis random_axis(Random& random, Family family, int64_t longest, uint64_t shared_draw) {
  int64_t size = between(random, 1, longest);
  if (random() % 2) size = ceil_div(size, 4) * one_of(random, {4, 8});
  const bool ceil_mode = random() % 4 == 0;
  switch (family) {
    case kModel: {
      const int64_t window = shared_draw % 3 ? 3 : 2, stride = shared_draw % 3 == 1 ? 1 : 2;
      const int64_t pad = between(random, 0, window - 2);
      return sliding(size, window, stride, pad, random() % 4 ? pad : 1, 1, ceil_mode);
    }
    case kLarge: {
      const int64_t window = between(random, 4, greater(5, lesser(longest, 24)));
      return sliding(size, window, random() % 6 ? 1 : 2, between(random, 0, window - 1),
                     between(random, 0, window - 1), 1, ceil_mode);
    }
    case kGlobal:
      return sliding(size, size);
    case kBins:
      return bins(size, between(random, 1, random() % 4 ? lesser(size, 7) : size + 4));
    case kMixed:
      if (random() % 3 == 0) return sliding(size, 1);
      return random_axis(random, Family(random() % kMixed), longest, random());
    default:
      return sliding(random() % 40 ? size : 0, between(random, 1, 6), between(random, 1, 5),
                     between(random, -3, 8), between(random, -3, 8), between(random, 1, 4),
                     ceil_mode);
  }
}

// `budget` bounds the taps that the reference has to visit.
inline Case random_case(Random& random, int64_t budget) {
  for (;;) {
    Case c{};
    c.outer = one_of(random, {1, 1, 2, 3, 8, 17, 32, 70});
    c.inner = one_of(random, {1, 1, 1, 1, 2, 3, 4, 7, 8, 9, 16, 17, 24, 32, 33, 64, 100, 136, 520});
    const int rank = one_of(random, {1, 2, 2, 2, 3});
    const auto family = one_of(random, {kAnything, kModel, kModel, kLarge, kGlobal, kBins, kMixed});
    const uint64_t shared_draw = random();
    const double pixels = double(budget) / double(c.outer * c.inner) / one_of(random, {2, 8, 200});
    const auto longest = int64_t(std::pow(pixels, 1.0 / rank)) + 3;
    bool is_valid = true;
    for (int a = 0; a < rank; ++a) {
      is_valid &= c.axes.emplace_back(random_axis(random, family, longest, shared_draw)).out > 0;
    }
    const int64_t work = c.in_pixels() + c.out_pixels() * c.offset_count();
    if (!is_valid || c.outer * c.inner * work > budget) continue;
    c.dtype = DType(random() % 2 ? between(random, 1, 3) : between(random, 0, int(DType::kI32)));
    c.minimum = random() % 3 == 0;
    c.activation = Activation(random() % 3 ? 0 : between(random, 1, 2));
    c.rule = Divisor(is_float(c.dtype) ? random() % 3 : 0);
    c.divisor = is_float(c.dtype) && c.rule == Divisor::kConstant
                    ? one_of(random, {1.0, 1.0, 2.5, -3.5})
                    : 1;
    c.skew = random() % 10 == 0;
    return c;
  }
}

}  // namespace jaxpool::test
