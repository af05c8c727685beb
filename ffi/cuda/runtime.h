// What the handlers ask of CUDA, on the card and the stream that XLA has given them.
#pragma once

#include <memory>

#include "cuda/cudnn/pooling.h"
#include "cuda/device.h"
#include "xla/ffi/api/ffi.h"

namespace jaxpool::gpu {

// CUDA loads a kernel at its first launch, and waits for the card to do so. If a collective is
// running there, and waits for this thread in turn, that is a deadlock. So these are called in the
// FFI's initialize stage, before a program queues anything. They cost little after the first time.
void load_kernels();
void load_cudnn(const cudnn::Call& call);

Device device_of(const xla::ffi::Context& context);

// The memory is freed in the stream's order, so after the kernels that were queued to use it.
std::shared_ptr<void> allocate(const Device& device, int64_t bytes);

void run_cudnn(const xla::ffi::Context& context, const cudnn::Call& call);

// How many calls XLA has captured in CUDA graphs, which nothing else would tell a test.
int64_t captured_calls();

}  // namespace jaxpool::gpu
