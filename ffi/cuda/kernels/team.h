// Global pooling and large bins: a team of threads shares each window.
#pragma once

#include "cuda/kernels/direct.h"

namespace jaxpool::gpu {

// A block is [teams, rows, columns, abreast] threads. Those abreast take neighbouring channels and
// the columns neighbouring pixels, so a warp reads contiguous memory in either layout.
struct Team {
  int abreast = 1, columns = 1, rows = 1;
  int members() const { return rows * columns; }
};

inline Team plan_team(const Geometry& geometry, int lanes) {
  constexpr int64_t kBusyThreads = 1 << 18, kFewestTaps = 4, kFarApart = 8;
  const Axis& width = geometry.axes[2];
  const int64_t items = geometry.out_elements() / lanes;
  const bool windows_lie_apart = width.size >= kFarApart * width.out;
  Team team{.abreast = int(lesser(geometry.inner / lanes, lanes > 1 ? 8 : kWarp))};
  for (;;) {
    const bool is_idle = items < kBusyThreads / team.members();
    const bool is_scattered = windows_lie_apart && team.abreast * team.columns * lanes < kWarp;
    if (2 * team.members() * team.abreast > kMostThreads) break;
    if (2 * team.members() * kFewestTaps > geometry.offset_count()) break;
    if ((is_idle || is_scattered) && 2 * team.columns <= width.radix()) {
      team.columns *= 2;
    } else if (is_idle && 2 * team.rows <= geometry.axes[1].radix()) {
      team.rows *= 2;
    } else {
      break;
    }
  }
  return team;
}

// A Reader with more lanes than the Writer takes them along the window, and folds them at the end.
template <class Reader, class Writer, class Index>
struct TeamForward {
  using Partial = typename Writer::Partial;

  Reader reader;
  Writer writer;
  Windows<Index> windows;
  Divider<int> abreast, columns, rows;
  int teams;
  Index items;

  template <class Block>
  JAXPOOL_DEVICE void operator()(const Block& block) const {
    Partial* partials = block.template shared<Partial>();
    block.each_thread([&](int thread) {
      const Member member = member_of(block.index, thread);
      if (member.item >= items) return;
      const Portion portion{member.row, rows.value, member.column, columns.value};
      partials[thread] =
          folded(reduce_window(reader, windows, windows.out_position(member.item), portion));
    });
    for (int half = rows.value * columns.value / 2; half > 0; half /= 2) {
      block.each_thread([&](int thread) {
        const Member member = member_of(block.index, thread);
        if (member.item >= items || member.row * columns.value + member.column >= half) return;
        writer.merge_unordered(partials[thread], partials[thread + half * abreast.value]);
      });
    }
    block.each_thread([&](int thread) {
      const Member member = member_of(block.index, thread);
      if (member.item >= items || member.row != 0 || member.column != 0) return;
      write_window(writer, windows, member.item, partials[thread]);
    });
  }

 private:
  struct Member {
    Index item;
    int row, column;
  };

  JAXPOOL_DEVICE Member member_of(Index block, int thread) const {
    const int side = abreast.pop(thread), column = columns.pop(thread), row = rows.pop(thread);
    return {(block * teams + thread) * abreast.value + side, row, column};
  }

  JAXPOOL_DEVICE Partial folded(const typename Reader::Partial& partial) const {
    if constexpr (Reader::kLanes == Writer::kLanes) {
      return partial;
    } else {
      Partial all = writer.from_lane(partial, 0, Reader::kLanes);
      JAXPOOL_UNROLL
      for (int lane = 1; lane < Reader::kLanes; ++lane) {
        writer.merge_unordered(all, writer.from_lane(partial, lane, Reader::kLanes));
      }
      return all;
    }
  }
};

template <Op op, class T, int kRead, int kWritten, class Index, class Device>
void launch_team(Device& device, const Problem& problem, Team team) {
  using Reader = ReducerOf<op, T, kRead, false>;
  using Writer = ReducerOf<op, T, kWritten, false>;
  const int team_threads = team.abreast * team.members(), teams = greater(1, 256 / team_threads);
  const int threads = teams * team_threads;
  const int64_t items = problem.geometry.out_elements() / kRead;
  device.cooperate(
      {ceil_div(items, teams * team.abreast), threads,
       threads * int(sizeof(typename Writer::Partial))},
      TeamForward<Reader, Writer, Index>{Reader(problem),
                                         Writer(problem),
                                         {problem.geometry, problem.divisor_rule, kRead},
                                         Divider<int>(team.abreast),
                                         Divider<int>(team.columns),
                                         Divider<int>(team.rows),
                                         teams,
                                         Index(items)});
}

// Whether each window is one contiguous run of memory, as in channels-first global pooling.
inline bool pools_whole_rows(const Geometry& geometry) {
  return geometry.inner == 1 && Planes::is_flat(geometry) && geometry.axes[2].is_global();
}

// The same problem with a constant divisor, if it pools whole rows.
inline Problem with_constant_divisor(Problem problem) {
  problem.divisor *= problem.geometry.axes[2].divisor(problem.divisor_rule, 0);
  problem.divisor_rule = Divisor::kConstant;
  return problem;
}

// The gradient of pooling whole rows, written a vector at a time whatever the length of a row.
template <Op op, class T>
struct WholeRowsBackward {
  static constexpr int N = kFullLanes<T>;

  Operands<T> operands;
  Divider<int> length;  // at least N, so that a vector meets two rows at most

  JAXPOOL_DEVICE void operator()(int item) const {
    int row = item * N;
    const int column = length.pop(row), room = length.value - column;
    const Row first = read(row), second = read(row + (room < N));
    store(operands.result + item * N, rounded<T, N>([&](int lane) {
            const Row own = lane < room ? first : second;
            const uint32_t offset = lane < room ? column + lane : lane - room;
            return op == Op::kSpread || own.winner == offset ? own.value : 0.0f;
          }));
  }

 private:
  struct Row {
    float value;
    uint32_t winner;
  };

  JAXPOOL_DEVICE Row read(int row) const {
    Row found{T::widen(read_only(operands.source + row)), kNoWinner};
    if constexpr (op == Op::kSpread) {
      found.value = Denominator<float>::of(operands.divisor).divide(found.value);
    } else {
      operands.offsets.template visit<4>(
          [&](const auto* offsets) { found.winner = read_only(offsets + row); });
    }
    return found;
  }
};

template <Op op, Tuned T, class Device>
bool try_team(Device& device, const Problem& problem) {
  constexpr int N = kFullLanes<T>;
  const Geometry& geometry = problem.geometry;
  const int64_t length = geometry.axes[2].size;
  if constexpr (is_backward(op)) {
    if (!pools_whole_rows(geometry) || length < N || geometry.in_elements() % N != 0 ||
        !is_aligned(problem.result, 16)) {
      return false;
    }
    device.for_each(int(geometry.in_elements() / N),
                    WholeRowsBackward<op, T>{Operands<T>(with_constant_divisor(problem)),
                                             Divider<int>(length)});
  } else if (pools_whole_rows(geometry) && length % N == 0 && is_aligned(problem.source, 16)) {
    Problem vectors = with_constant_divisor(problem);
    vectors.geometry.axes[2] = {length / N, 1, length / N};
    vectors.geometry.inner = N;
    launch_team<op, T, N, 1, int>(device, vectors, plan_team(vectors.geometry, N));
  } else {
    const int lanes = has_channel_vectors(problem, N) ? N : 1;
    const Team team = plan_team(geometry, lanes);
    if (team.members() < 4) return false;
    lanes == N ? launch_team<op, T, N, N, int>(device, problem, team)
               : launch_team<op, T, 1, 1, int>(device, problem, team);
  }
  return true;
}

}  // namespace jaxpool::gpu
