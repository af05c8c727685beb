// The operations on windows with loads and stores, for backends that have them.
//
// A sum reads int8 or uint8 in place of its float32 or int32. With `p`, a sum gives norms, which
// are float32, and its transpose gives their gradient. An operation's own operands are followed by
//   x, y      for the gradient of a norm
//   a mask    if there is one, and then perhaps the divisors of a sum or of its transpose. An
//             extremum that finds offsets needs each window's first valid one
// The last two may have size 1 along all the channels, and along the last axes of the batch.
#pragma once

#include "common/problem.h"

namespace jaxpool {

struct TransformFamily {
  struct Attributes : jaxpool::Attributes {
    std::span<const int64_t> modes = {};  // a PaddingMode for each pooled axis, if any has one
    double p = 0;
  };

  static constexpr auto& kOperations = kWindowOps;
  static constexpr auto kAttributes = std::tuple_cat(
      WindowFamily::kAttributes, std::tuple{Attribute{"modes", &Attributes::modes, true},
                                            Attribute{"p", &Attributes::p, true}});

  static Problem describe(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                          std::span<const Buffer> results);
};

}  // namespace jaxpool
