#include "ptx/access.h"

#include <algorithm>
#include <cstring>

namespace ptx {
namespace {

uint64_t element(const char* data, const Instruction& in) {
  const auto as = [&]<class T>(T value) {
    std::memcpy(&value, data, sizeof value);
    return in.is_signed ? uint64_t(std::make_signed_t<T>(value)) : uint64_t{value};
  };
  switch (in.element_bytes) {
    case 1:
      return as(uint8_t{});
    case 2:
      return as(uint16_t{});
    case 4:
      return as(uint32_t{});
    default:
      return as(uint64_t{});
  }
}

bool is_uniform(const Register& addresses, Mask mask) {
  const uint64_t first = addresses.lanes[std::countr_zero(mask)];
  uint64_t differences = 0;
  for (uint64_t lane = 0; lane < kLanes; ++lane) {
    differences |= (addresses.lanes[lane] ^ first) & -(uint64_t{mask} >> lane & 1);
  }
  return differences == 0;
}

}  // namespace

Spaces::Spaces(const Kernel& kernel, int threads, int shared_bytes, void** arguments,
               GlobalMemory& global)
    : threads_(threads),
      global_(global),
      parameter_bytes_(kernel.parameter_bytes),
      shared_bytes_(shared_bytes),
      local_bytes_(threads * kernel.local_bytes),
      parameters_("the parameters", parameter_bytes_.data(), kernel.parameter_bytes, Role::kInput),
      shared_("shared memory", shared_bytes_.data(), shared_bytes, Role::kScratch),
      copies_(threads) {
  for (const auto& [offset, bytes] : kernel.parameters) {
    std::memcpy(&parameter_bytes_[offset], *arguments++, bytes);
  }
  for (size_t at = 0; at < local_bytes_.size(); at += kernel.local_bytes) {
    locals_.emplace_back("local memory", &local_bytes_[at], kernel.local_bytes, Role::kScratch);
  }
}

void Spaces::begin_block(int block) {
  block_ = block;
  block_clock_.advance(threads_);
  block_clock_.forget_writes();
}

void Spaces::end_threads(const Warp& warp, Mask mask) const {
  for_lanes(mask, [&](int lane) {
    if (!copies_[warp.first_thread + lane].empty())
      throw Fault("a thread ends with a copy in flight");
  });
}

void Spaces::execute(Warp& warp, const Instruction& in, Mask mask) {
  if (in.kind == in.kLoad) return load(warp, in, mask);
  if (in.kind == in.kStore) return store(warp, in, mask);
  if (in.kind == in.kAtomicMax) return atomic_max(warp, in, mask);
  if (in.kind == in.kCopy) return start_copy(warp, in, mask);
  for_lanes(mask, [&](int lane) { advance_copies(in, warp.first_thread + lane); });
}

// An element that nothing needs is held to its bounds, but is not read.
void Spaces::load(Warp& warp, const Instruction& in, Mask mask) {
  const Register addresses = warp.resolve(in.address, mask, in.bytes());
  const Clock& now = clock(in.space);
  const auto read = [&](int lane, auto use) {
    const int thread = warp.first_thread + lane;
    const auto me = in.is_non_coherent ? now.non_coherent() : accessor(in.space, thread);
    const Place place = at(in.space, addresses.lanes[lane], in.bytes(), thread);
    for_lanes(in.needed_results, [&](int i) {
      const char* data = place.part(i * in.element_bytes, in.element_bytes).read(now, me);
      use(warp.registers[in.results[i]], element(data, in));
    });
  };
  if (in.space == Space::kParameter && is_uniform(addresses, mask)) {
    read(std::countr_zero(mask), [&](Register& result, uint64_t value) {
      result.assign(mask, [=](int) { return value; });
    });
  } else {
    for_lanes(mask, [&](int lane) {
      read(lane, [&](Register& result, uint64_t value) { result.lanes[lane] = value; });
    });
  }
}

void Spaces::store(const Warp& warp, const Instruction& in, Mask mask) {
  const Register addresses = warp.resolve(in.address, mask, in.bytes());
  const Mask defined = warp.with_defined_operands(in);
  for_lanes(mask, [&](int lane) {
    const int thread = warp.first_thread + lane;
    const Place place = at(in.space, addresses.lanes[lane], in.bytes(), thread);
    // Outside an output it may be the padding of a struct.
    if (place.role() == Role::kOutput && !(defined >> lane & 1)) {
      place.fail("a store of an undefined register");
    }
    char value[4 * sizeof(uint64_t)];
    for (int i = 0; i < in.elements; ++i) {
      std::memcpy(value + i * in.element_bytes, &warp.registers[in.operands[i]].lanes[lane], 8);
    }
    place.write(clock(in.space), accessor(in.space, thread), value, in.space == Space::kGlobal);
  });
}

void Spaces::atomic_max(Warp& warp, const Instruction& in, Mask mask) {
  const Register addresses = warp.resolve(in.address, mask, in.bytes());
  const Clock& now = global_.clock;
  for_lanes(mask, [&](int lane) {
    const Place place = global_.at(addresses.lanes[lane], in.bytes());
    const uint32_t old = element(place.read(now, now.atomic()), in);
    const uint32_t larger = std::max<uint32_t>(old, warp.registers[in.operands[0]].lanes[lane]);
    place.write(now, now.atomic(), &larger);
    if (in.result_count) warp.registers[in.results[0]].lanes[lane] = old;
  });
}

void Spaces::start_copy(const Warp& warp, const Instruction& in, Mask mask) {
  const Register destinations = warp.resolve(in.address, mask, in.bytes());
  const Register sources = warp.resolve(in.copy_source, mask, in.bytes());
  for_lanes(mask, [&](int lane) {
    const int thread = warp.first_thread + lane;
    const Place source = global_.at(sources.lanes[lane], in.bytes());
    const Place destination = at(Space::kShared, destinations.lanes[lane], in.bytes(), thread);
    destination.write(block_clock_, block_clock_.thread(thread),
                      source.read(global_.clock, accessor(Space::kGlobal, thread)));
    destination.set_writer(Clock::kCopyInFlight);
    copies_[thread].push_back({destination});
  });
}

void Spaces::advance_copies(const Instruction& in, int thread) {
  std::vector<Copy>& copies = copies_[thread];
  if (in.kind == in.kCommit) {
    for (Copy& copy : copies) ++copy.later_groups;
    return;
  }
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->later_groups >= in.pending_groups; ++copy) {
    copy->destination.set_writer(block_clock_.thread(thread));
  }
  copies.erase(copies.begin(), copy);
}

Place Spaces::at(Space space, uint64_t address, int bytes, int thread) {
  if (space == Space::kGlobal) return global_.at(address, bytes);
  Array& array = space == Space::kShared  ? shared_
                 : space == Space::kLocal ? locals_.at(thread)
                                          : parameters_;
  return {array, address - kVariableBase, bytes};
}

const Clock& Spaces::clock(Space space) const {
  return space == Space::kGlobal ? global_.clock : block_clock_;
}

Clock::Accessor Spaces::accessor(Space space, int thread) const {
  return clock(space).thread(space == Space::kGlobal ? block_ * threads_ + thread : thread);
}

}  // namespace ptx
