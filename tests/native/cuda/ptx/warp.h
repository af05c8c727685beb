// The registers of 32 threads, and which of them hold a defined value.
#pragma once

#include "ptx/kernel.h"

namespace ptx {

struct Warp {
  int first_thread;
  Register* registers;
  std::vector<Mask> defined;  // for each register

  // Those of the `active` lanes that run the instruction.
  Mask guarded(const Instruction& in, Mask active) const {
    if (in.guard == kTrue) return active;
    if (active & ~defined[in.guard]) throw Fault("a branch on an undefined register");
    return active & (registers[in.guard].where_true() ^ -Mask{in.is_guard_negated});
  }

  // A selection depends only on the operand that it takes.
  Mask with_defined_operands(const Instruction& in) const {
    const auto at = [&](int i) { return defined[in.operands[i]]; };
    const Mask all = at(0) & at(1) & at(2) & at(3);
    if (in.kind != in.kSelect || all == kAllLanes) return all;
    const Mask takes_first = registers[in.operands[2]].where_true();
    return at(2) & ((takes_first & at(0)) | (~takes_first & at(1)));
  }

  void define_results(const Instruction& in, Mask mask, Mask are_defined) {
    for (int i = 0; i < in.result_count; ++i) {
      Mask& result = defined[in.results[i]];
      result = (result & ~mask) | (are_defined & mask);
    }
  }

  Register resolve(const Address& address, Mask mask, int bytes) const {
    if (mask & ~defined[address.base]) throw Fault("an address from an undefined register");
    const uint64_t width = ~uint64_t{0} >> (64 - address.bits);
    Register all;
    uint64_t any_bits = 0;
    for (uint64_t lane = 0; lane < kLanes; ++lane) {
      all.lanes[lane] = (registers[address.base].lanes[lane] + address.offset) & width;
      any_bits |= all.lanes[lane] & -(uint64_t{mask} >> lane & 1);
    }
    if (any_bits & (bytes - 1)) {
      throw Fault("a misaligned access of " + std::to_string(bytes) + " bytes");
    }
    return all;
  }
};

}  // namespace ptx
