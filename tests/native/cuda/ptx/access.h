// The instructions that touch memory, and the spaces that they reach in one launch.
#pragma once

#include "ptx/memory.h"
#include "ptx/warp.h"

namespace ptx {

class Spaces {
 public:
  Spaces(const Kernel& kernel, int threads, int shared_bytes, void** arguments,
         GlobalMemory& global);

  void begin_block(int block);
  void pass_barrier() { block_clock_.advance(threads_); }
  void end_threads(const Warp& warp, Mask mask) const;

  void execute(Warp& warp, const Instruction& in, Mask mask);

 private:
  struct Copy {
    Place destination;
    int later_groups = -1;  // committed after its own
  };

  void load(Warp& warp, const Instruction& in, Mask mask);
  void store(const Warp& warp, const Instruction& in, Mask mask);
  void atomic_max(Warp& warp, const Instruction& in, Mask mask);
  void start_copy(const Warp& warp, const Instruction& in, Mask mask);
  void advance_copies(const Instruction& in, int thread);

  Place at(Space space, uint64_t address, int bytes, int thread);
  const Clock& clock(Space space) const;
  Clock::Accessor accessor(Space space, int thread) const;

  const int threads_;
  GlobalMemory& global_;
  std::vector<char> parameter_bytes_, shared_bytes_, local_bytes_;
  Array parameters_, shared_;
  std::vector<Array> locals_;              // of each thread
  std::vector<std::vector<Copy>> copies_;  // of each thread, oldest first
  Clock block_clock_;
  int64_t block_ = 0;
};

}  // namespace ptx
