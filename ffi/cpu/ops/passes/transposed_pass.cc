#include "cpu/ops/passes/transposed_pass.h"

namespace jaxpool::cpu {

void TransposedPass::plan(const Kernels& kernels, const SizedPass& pass) {
  kernels_ = &kernels, pass_ = pass;
  const int lanes = kernels.reduction.layout.lanes;
  batch_ = transposed_batch(pass.method, pass.source_shape, pass.shape, lanes);

  SizedPass transposed = pass;
  for (Dims* shape : {&transposed.source_shape, &transposed.shape}) {
    *shape = {batch_, 1, 1, (*shape)[3], (*shape)[kChannel] * lanes};
  }
  transposed.source_pitches = pitches_of(transposed.source_shape);
  transposed.result_pitches = pitches_of(transposed.shape);
  inner_.plan(kernels, transposed);

  const int64_t source_bytes = volume(transposed.source_shape) * kernels.widths[pass.reads].value;
  const Widths result = kernels.widths[pass.writes];
  transposed_result_ = round_up(source_bytes, kCacheLine);
  transposed_offsets_ =
      transposed_result_ + round_up(volume(transposed.shape) * result.value, kCacheLine);
  inner_scratch_ =
      transposed_offsets_ + round_up(volume(transposed.shape) * result.offset, kCacheLine);
  const int64_t batches = ceil_div(row_count(pass.shape), batch_ * lanes);
  prefetch_steps_ =
      batches * (inner_scratch_ / (kTransposedBytes * lanes) + inner_.prefetch_steps());
}

void TransposedPass::run(const Operands& operands) const {
  const int lanes = kernels_->reduction.layout.lanes;
  const Widths source = kernels_->widths[pass_.reads], result = kernels_->widths[pass_.writes];
  const int64_t source_run = pass_.source_shape[3] * pass_.shape[kChannel];
  const int64_t result_run = pass_.shape[3] * pass_.shape[kChannel];
  Prefetcher& prefetcher = *operands.prefetcher;

  Operands transposed = operands;
  transposed.source = {operands.scratch, nullptr};
  transposed.result = {operands.scratch + transposed_result_,
                       operands.scratch + transposed_offsets_};
  transposed.scratch = operands.scratch + inner_scratch_;

  // Lists where the rows of one vector start. Spare lanes repeat the last row.
  int64_t starts[kMaxLanes];
  const int64_t rows = row_count(pass_.shape), height = pass_.shape[2], depth = pass_.shape[1];
  const auto list_rows = [&](int64_t first, const Dims& pitches) {
    Dims at{first / height / depth, first / height % depth, first % height, 0, 0};
    for (int lane = 0; lane < lanes; ++lane) {
      starts[lane] = at[0] * pitches[0] + at[1] * pitches[1] + at[2] * pitches[2];
      if (first + lane + 1 >= rows || ++at[2] < height) continue;
      at[2] = 0;
      if (++at[1] == depth) at[1] = 0, ++at[0];
    }
  };

  const auto transpose_in = kernels_->isa.transposes(source.value, lanes).transpose_in;
  const auto transpose_out = [&](char* array, const char* vectors, int64_t row, int bytes) {
    kernels_->isa.transposes(bytes, lanes)
        .transpose_out(array, starts, 0, advanced(vectors, row * result_run, bytes), result_run,
                       prefetcher, Caching::kKeep);
  };
  for (int64_t first = 0; first < rows; first += batch_ * lanes) {
    const int64_t count = lesser(batch_ * lanes, rows - first);
    for (int64_t row = 0; row < count; row += lanes) {
      list_rows(first + row, pass_.source_pitches);
      char* vectors = advanced(transposed.source.values, row * source_run, source.value);
      transpose_in(operands.source.values, starts, 0, vectors, source_run, prefetcher);
    }
    inner_.run(transposed);
    for (int64_t row = 0; row < count; row += lanes) {
      list_rows(first + row, pass_.result_pitches);
      transpose_out(operands.result.values, transposed.result.values, row, result.value);
      if (result.offset)
        transpose_out(operands.result.offsets, transposed.result.offsets, row, result.offset);
    }
  }
}

}  // namespace jaxpool::cpu
