// The operations on windows with loads and stores, for backends that have them.
//
// Going forward, the source may be narrower than the result, and with `steps` also wider. With a
// `map`, a sum gives float32 results, and its transpose gives their gradient. An operation's own
// operands are followed by
//   x, y      for the gradient of a map
//   a mask    if there is one, and then perhaps the divisors of a sum or of its transpose. An
//             extremum that finds offsets needs each window's first valid one
//   terms     for the `steps`, stacked along a first axis. Each is float32, and has size 1 or that
//             of the source along all of the pooled axes, and along all of the channels. It may
//             have size 1 along the first axes of the batch
// A mask and its entries may have size 1 along all the channels, and the last axes of the batch.
#pragma once

#include "common/problem.h"

namespace jaxpool {

struct TransformFamily {
  struct Attributes : jaxpool::Attributes {
    std::span<const int64_t> modes = {};  // a PaddingMode for each pooled axis, if any has one
    std::span<const int64_t> steps = {};  // of a Prologue
    int32_t map = 0;                      // a Map. Stored modules ask for kPower by their `p` alone
    double p = 0;                         // the map's parameter
  };

  static constexpr auto& kOperations = kWindowOps;
  static constexpr auto kAttributes = std::tuple_cat(
      WindowFamily::kAttributes,
      std::tuple{Attribute{"modes", &Attributes::modes, true},
                 Attribute{"steps", &Attributes::steps, true},
                 Attribute{"map", &Attributes::map, true}, Attribute{"p", &Attributes::p, true}});

  static Problem describe(Op op, const Attributes& attributes, std::span<const Buffer> operands,
                          std::span<const Buffer> results);
};

}  // namespace jaxpool
