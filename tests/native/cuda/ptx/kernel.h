// A kernel as the interpreter holds it. Every operand is a register: constants get one each.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace ptx {

// Whatever a GPU would refuse or leave undefined, and whatever the interpreter does not know.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline constexpr int kLanes = 32;
using Mask = uint32_t;  // a bit for each lane
inline constexpr Mask kAllLanes = ~Mask{0};

template <class Visit>
void for_lanes(Mask mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(std::countr_zero(mask));
}

// One register of every lane. Bits above its width mean nothing.
struct alignas(64) Register {
  uint64_t lanes[kLanes];

  Mask where_true() const {
    uint64_t mask = 0;
    for (uint64_t lane = 0; lane < kLanes; ++lane) mask |= (lanes[lane] & 1) << lane;
    return Mask(mask);
  }

  // Calls value(lane) for every lane, so that the loop is vectorised, but keeps those of `mask`.
  template <class Value>
  void assign(Mask mask, Value value) {
    if (mask == kAllLanes) {
#pragma GCC ivdep
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = value(lane);
      return;
    }
#pragma GCC ivdep
    for (uint64_t lane = 0; lane < kLanes; ++lane) {
      const uint64_t keep = (uint64_t{mask} >> lane & 1) - 1;
      lanes[lane] = (lanes[lane] & keep) | (value(lane) & ~keep);
    }
  }
};

// Every kernel has these registers. kTrue also stands for operands that an instruction lacks.
enum SpecialRegister { kTrue, kThreadIndex, kBlockIndex, kBlockSize, kSpecialRegisters };

// Where variables start in their spaces, and the local space among generic addresses.
inline constexpr uint64_t kVariableBase = 1024, kLocalWindow = uint64_t{0x7f} << 56;

enum class Space { kGlobal, kShared, kLocal, kParameter };

struct Address {
  int base = kTrue, bits = 64;
  int64_t offset = 0;
};

struct Instruction {
  enum Kind {
    kCompute,
    kSelect,
    kLoad,
    kStore,
    kAtomicMax,
    kCopy,
    kCommit,
    kWait,
    kBranch,
    kBarrier,
    kReturn
  };
  using Compute = void (*)(Register* registers, const Instruction&, Mask);

  Kind kind = kCompute;
  Compute compute = nullptr;
  int guard = kTrue;
  bool is_guard_negated = false;
  std::array<int, 4> results{}, operands{};
  int result_count = 0;
  int needed_results = 0;  // a bit for each result that has an effect
  int target = 0;          // of a branch
  int pending_groups = 0;  // of copies, after a wait

  Space space = Space::kGlobal;
  Address address, copy_source;
  int element_bytes = 0, elements = 1;
  bool is_signed = false, is_non_coherent = false;

  int line = 0;

  bool steers() const { return kind >= kBranch; }
  int bytes() const { return element_bytes * elements; }
};

struct Kernel {
  struct Parameter {
    int offset, bytes;
  };

  std::string file;
  std::vector<Instruction> code;
  std::vector<Parameter> parameters;
  std::map<uint64_t, int> constants;  // value -> register
  int registers = kSpecialRegisters, parameter_bytes = 0, local_bytes = 0, max_threads = 1024;
  bool has_barrier = false;
};

}  // namespace ptx
