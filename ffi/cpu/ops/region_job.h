// What the jobs on regions share: where each box lies, and its taps.
#pragma once

#include <array>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/plan/region_plan.h"
#include "cpu/runtime/job.h"

namespace jaxpool::cpu {

// Rows and columns.
struct Area : std::array<Interval, 2> {
  int64_t pixels() const { return int64_t{at(0).count()} * at(1).count(); }
  Area within(const Area& other) const { return {at(0).within(other[0]), at(1).within(other[1])}; }
};

class RegionJob : public Job {
 public:
  // The taps of one box, kept from task to task for their memory.
  struct State {
    std::vector<RegionTap> taps[2];
    std::vector<int64_t> starts[2];
  };

 protected:
  struct Box {
    int64_t number;  // through the whole batch
    int64_t image;   // likewise
    int level;
    Area area;  // holds all that it reads
  };

  RegionJob(const RegionPlan& plan, const RegionProblem& problem, const InstructionSet& isa);

  // Fills in the taps of `box` that lie in `area`. Positions count from its corner.
  void find_taps(const Box& box, const Area& area, const int64_t (&pitches)[2], State& state,
                 RegionOperands& operands) const;

  enum class Way { kIn, kOut };

  // Between `count` elements, from `at` on, of up to a vector's worth of `planes` that lie `pitch`
  // apart, and as many vectors. Spare lanes repeat the last plane.
  void transpose(Way way, void* array, int bytes, int64_t at, int64_t planes, int64_t pitch,
                 void* vectors, int64_t count) const;

  // The same for a range of bins of all a task's planes, and vectors laid out [vectors, bins].
  void transpose_bins(Way way, void* array, int bytes, const Box& box, int64_t first_plane,
                      void* vectors, int64_t first_bin, int64_t bins) const;

  // Where `y` is for a kernel that reads or writes it in place, or else in scratch.
  void place_bins(RegionOperands& operands, const Box& box, int64_t plane, int64_t channel) const;
  void place_bins(RegionOperands& operands, void* values, void* indices) const;

  const RegionPlan plan_;
  const RegionProblem problem_;
  const InstructionSet& isa_;
  const RegionKernel kernel_;
  const int bytes_;
  std::vector<Box> boxes_;  // by map, then from the top down, which keeps their pixels in the cache

 private:
  template <class Use>
  void with_axis(const Box& box, int which, Use use) const;
};

using RegionJobMaker = std::unique_ptr<Job>(const RegionPlan&, const RegionProblem&,
                                            const InstructionSet&);
RegionJobMaker make_forward_job, make_backward_job;

inline std::unique_ptr<Job> make_job(const RegionPlan& plan, const RegionProblem& problem,
                                     const InstructionSet& isa) {
  return (problem.is_backward() ? make_backward_job : make_forward_job)(plan, problem, isa);
}

}  // namespace jaxpool::cpu
