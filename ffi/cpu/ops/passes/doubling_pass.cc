#include "cpu/ops/passes/doubling_pass.h"

namespace jaxpool::cpu {

bool DoublingPass::suits(const Kernels& kernels, const SizedPass& pass) {
  return lesser(pass.source_shape[3], pass.shape[3]) * pass.shape[kChannel] >=
         kernels.reduction.layout.lanes;
}

void DoublingPass::plan(const Kernels& kernels, const SizedPass& pass, bool adds) {
  kernels_ = &kernels.reduction, pass_ = pass;
  const LaneLayout layout = kernels_->layout;
  const PassAxis& axis = pass.axes[kLastAxis];
  const int64_t channels = pass.shape[kChannel], tap = axis.map->step * channels;
  buffer_ = DoublingBuffer(*axis.map, pass.shape, layout);
  source_length_ = pass.source_shape[3] * channels, result_length_ = pass.shape[3] * channels;
  lead_ = (axis.first_source - axis.map->start(axis.first_result)) * channels;

  // A batch is rows at even distances, so outer loops join the innermost wherever they can.
  for (int dim = 0; dim < 3; ++dim) row_loops_[dim] = pass.loop(dim);
  Loop& rows = row_loops_[2];
  for (int dim = 1; dim >= 0; --dim) {
    if (rows.count == 1) rows.step = row_loops_[dim].step;
    if (row_loops_[dim].count > 1 && row_loops_[dim].step != rows.step * rows.count) break;
    rows.count *= std::exchange(row_loops_[dim], {}).count;
  }

  // The padded rows lie one buffer before those of the levels.
  const int64_t to_padded = -buffer_.bytes / layout.partial_bytes;
  levels_.clear(), taps_.clear();
  int64_t shorter = 1;
  for (const auto [window, copies] : doubling_levels(axis.map->axis.window, adds)) {
    const auto first_tap = int32_t(taps_.size());
    for (int64_t i = 0; i < copies; ++i)
      taps_.push_back({lesser(i * shorter, window - shorter) * tap, 0});
    for (int64_t t = copies * shorter; t < window; ++t) {
      taps_.push_back({(levels_.empty() ? 0 : to_padded) + t * tap, 0});
    }
    levels_.push_back({first_tap, int32_t(taps_.size()) - first_tap, (window - 1) * tap});
    shorter = window;
  }
  const int64_t row_work =
      source_length_ + result_length_ + (std::ssize(levels_) - 1) * buffer_.pitch;
  prefetch_steps_ = row_count(pass.shape) * row_work / (kUnroll * layout.lanes);
}

// The last vectors of a row overlap those before them.
void DoublingPass::run_rows(Kernel kernel, const KernelArguments& arguments, Level level, Loop rows,
                            int64_t length, IndexPair origin, double divisor) const {
  const int64_t lanes = kernels_->layout.lanes, group = kUnroll * lanes, whole = length / group;
  Box box{rows, {whole, {group, group}}, {}, level.first_tap, level.tap_count, divisor};
  for (int i = 0; i < kUnroll; ++i) box.unrolled[i] = IndexPair{lanes, lanes} * i;
  if (whole > 0) kernel(arguments, box, origin);
  if (whole * group == length) return;
  box.inner = {};
  for (int i = 0; i < kUnroll; ++i) {
    box.unrolled[i] = IndexPair{1, 1} * lesser(whole * group + i * lanes, length - lanes);
  }
  kernel(arguments, box, origin);
}

void DoublingPass::run_batch(const Operands& operands, Loop rows, IndexPair origin) const {
  const int64_t pitch = buffer_.pitch;
  KernelArguments arguments{};
  static_cast<Operands&>(arguments) = operands;
  arguments.taps = taps_.data();
  arguments.result = {operands.scratch, nullptr};
  run_rows(operands.reduction->direct[pass_.reads][kPartials], arguments, {0, 1, 0},
           {rows.count, {rows.step.source, pitch}}, source_length_, {origin.source, lead_});

  // Levels work in place, since a window only looks ahead. Those that straddle rows go unused.
  arguments.source = arguments.result;
  arguments.result.values += buffer_.bytes;
  for (size_t i = 0; i + 1 < levels_.size(); ++i) {
    const int64_t length =
        round_up(rows.count * pitch - levels_[i].reach, kUnroll * kernels_->layout.lanes);
    run_rows(operands.reduction->direct[kPartials][kPartials], arguments, levels_[i], {}, length,
             {});
    arguments.source = arguments.result;
  }
  arguments.result = operands.result;
  run_rows(operands.reduction->direct[kPartials][pass_.writes], arguments, levels_.back(),
           {rows.count, {pitch, rows.step.result}}, result_length_, {0, origin.result},
           pass_.divisor);
}

void DoublingPass::run(const Operands& operands) const {
  // Padding is a window of no taps. Copying rows in never overwrites it, so once is enough.
  KernelArguments arguments{};
  static_cast<Operands&>(arguments) = operands;
  arguments.result = {operands.scratch, nullptr};
  const int64_t lanes = kernels_->layout.lanes, pitch = buffer_.pitch;
  const int64_t trail = greater(lanes, pitch - lead_ - source_length_);
  const Kernel fill = operands.reduction->direct[kPartials][kPartials];
  const Loop padded_rows{buffer_.rows, {0, pitch}};
  run_rows(fill, arguments, {}, padded_rows, greater(lanes, lead_), {});
  run_rows(fill, arguments, {}, padded_rows, trail, {0, pitch - trail});

  const auto& [images, planes, rows] = row_loops_;
  for (int64_t i = 0; i < images.count; ++i) {
    for (int64_t j = 0; j < planes.count; ++j) {
      for (int64_t k = 0; k < rows.count; k += buffer_.rows) {
        run_batch(operands, {lesser(buffer_.rows, rows.count - k), rows.step},
                  images.step * i + planes.step * j + rows.step * k);
      }
    }
  }
}

}  // namespace jaxpool::cpu
