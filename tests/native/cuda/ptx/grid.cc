#include "ptx/grid.h"

#include <algorithm>

#include "ptx/access.h"

namespace ptx {
namespace {

using std::to_string;

// Lanes that have parted take turns. Those furthest behind go first, so that they meet again.
class PartedLanes {
 public:
  struct Group {
    int next;  // instruction
    Mask lanes;
  };

  bool empty() const { return groups_.empty(); }
  bool are_all_past(int instruction) const { return empty() || instruction < groups_.back().next; }

  void add(Group group) {
    const auto place = std::ranges::lower_bound(groups_, group.next, std::greater(), &Group::next);
    if (place != groups_.end() && place->next == group.next) {
      place->lanes |= group.lanes;
    } else {
      groups_.insert(place, group);
    }
  }

  Group take_furthest_behind() {
    const Group group = groups_.back();
    groups_.pop_back();
    return group;
  }

 private:
  std::vector<Group> groups_;
};

class Grid {
 public:
  Grid(const Kernel& kernel, const Launch& launch, GlobalMemory& memory)
      : kernel_(kernel),
        launch_(launch),
        spaces_(kernel, launch.threads, launch.shared_bytes, launch.arguments, memory),
        defined_at_start_(kernel.registers) {
    const int warps = (launch.threads + kLanes - 1) / kLanes;
    // With no barrier, each warp ends before the next starts, so they can share their registers.
    const size_t register_sets = kernel.has_barrier ? warps : 1;
    static std::vector<Register> registers;  // megabytes, too many to ask for at each launch
    registers.resize(std::max(registers.size(), register_sets * kernel.registers));
    for (int w = 0; w < warps; ++w) {
      warps_.push_back({w * kLanes, &registers[w % register_sets * kernel.registers], {}});
    }
    std::fill_n(defined_at_start_.begin(), kSpecialRegisters, kAllLanes);
    for (const auto& [value, index] : kernel.constants) {
      defined_at_start_[index] = kAllLanes;
      for (Warp& warp : warps_) std::ranges::fill(warp.registers[index].lanes, value);
    }
    if (launch.goes_backwards) std::ranges::reverse(warps_);
  }

  void run_block(int block) {
    block_ = block;
    spaces_.begin_block(block);
    for (int start = 0;; start = barrier_ + 1) {
      waiting_ = 0;
      for (Warp& warp : warps_) {
        if (start == 0) begin(warp);
        run_to_barrier(warp, start);
      }
      if (waiting_ == 0) return;
      if (waiting_ < launch_.threads) fail(barrier_, "some threads never reach this barrier");
      spaces_.pass_barrier();
    }
  }

 private:
  void begin(Warp& warp) const {
    warp.defined = defined_at_start_;
    for (int lane = 0; lane < kLanes; ++lane) {
      const int values[] = {1, warp.first_thread + lane, block_, launch_.threads};
      for (int i = 0; i < kSpecialRegisters; ++i) warp.registers[i].lanes[lane] = values[i];
    }
  }

  void run_to_barrier(Warp& warp, int start) {
    parted_.add({start, kAllLanes >> std::max(0, warp.first_thread + kLanes - launch_.threads)});
    while (!parted_.empty()) {
      PartedLanes::Group group = parted_.take_furthest_behind();
      try {
        while (group.lanes && parted_.are_all_past(group.next)) step(warp, group);
      } catch (const Fault& fault) {
        fail(group.next - 1, "warp " + to_string(warp.first_thread / kLanes) + ": " + fault.what());
      }
      if (group.lanes) parted_.add(group);
    }
  }

  void step(Warp& warp, PartedLanes::Group& group) {
    const Instruction& in = kernel_.code.at(group.next++);
    const Mask mask = warp.guarded(in, group.lanes);
    if (mask == 0) return;
    if (!in.steers()) {
      const Mask defined = warp.with_defined_operands(in);
      in.compute ? in.compute(warp.registers, in, mask) : spaces_.execute(warp, in, mask);
      warp.define_results(in, mask, defined);
    } else if (in.kind == in.kBranch && mask == group.lanes) {
      group.next = in.target;
    } else {
      group.lanes &= ~mask;
      if (in.kind == in.kBranch) parted_.add({in.target, mask});
      if (in.kind == in.kBarrier) arrive(group.next - 1, mask);
      if (in.kind == in.kReturn) spaces_.end_threads(warp, mask);
    }
  }

  void arrive(int barrier, Mask mask) {
    if (waiting_ > 0 && barrier != barrier_) throw Fault("threads wait at different barriers");
    barrier_ = barrier;
    waiting_ += std::popcount(mask);
  }

  [[noreturn]] void fail(int instruction, const std::string& what) const {
    throw Fault(kernel_.file + ":" + to_string(kernel_.code[instruction].line) + ": block " +
                to_string(block_) + ": " + what);
  }

  const Kernel& kernel_;
  const Launch launch_;
  Spaces spaces_;
  std::vector<Mask> defined_at_start_;
  std::vector<Warp> warps_;
  PartedLanes parted_;
  int block_ = 0, barrier_ = 0, waiting_ = 0;
};

}  // namespace

void run_grid(const Kernel& kernel, const Launch& launch, GlobalMemory& memory) {
  memory.clock.advance(int64_t{launch.blocks} * launch.threads);
  Grid grid(kernel, launch, memory);
  for (int i = 0; i < launch.blocks; ++i) {
    grid.run_block(launch.goes_backwards ? launch.blocks - 1 - i : i);
  }
}

}  // namespace ptx
