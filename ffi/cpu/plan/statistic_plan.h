// How a window statistic will run. A task is a tile of the result.
#pragma once

#include <string>

#include "common/statistics.h"
#include "cpu/plan/layout.h"
#include "cpu/plan/machine.h"

namespace jaxpool::cpu {

struct StatisticPlan {
  enum Method {
    kFolds,           // merges states, one axis at a time
    kRolling,         // along a lone axis, by prefixes and suffixes
    kMedianNetwork,   // for whole 3x3 and 5x5 windows; the others take the next
    kSortingNetwork,  // sorts each window
    kSlidingRanks,    // sorts each tile, and slides a set of ranks over it
    kByTaps,          // moves one element for each window
  };

  // The problem's result must not be empty. Tests ask for canvases of fewer elements.
  StatisticPlan(const StatisticProblem& problem, Machine machine, int64_t max_canvas = INT64_MAX);

  int64_t tasks() const { return volume(cuts); }
  Section tile(int64_t task) const;

  Method method;
  DType dtype;           // of the canvas
  int state_planes = 1;  // of a fold
  int sliding_axis = 0;  // of kRolling and kSlidingRanks
  Dims shape, cuts;      // of the result, and into how many tiles each dimension is cut
  int64_t scratch_bytes, max_threads;
};

// Going forward, the positions that these windows span.
Section span_of(const Geometry& geometry, Section windows);

std::string to_string(const StatisticPlan& plan, const StatisticProblem&);

}  // namespace jaxpool::cpu
