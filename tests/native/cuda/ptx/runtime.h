// A stand-in for the CUDA runtime. Objects that nvcc compiled link to it, and the kernels that they
// launch are interpreted at once, on the host's memory. One thread at a time may use it.
#pragma once

#include <filesystem>
#include <memory>

#include "cuda/card.h"
#include "ptx/memory.h"

namespace ptx {

// The launches of one call are queued on this. Its address serves as a cudaStream_t.
struct Stream {
  GlobalMemory memory;
  bool goes_backwards = false;  // through blocks and warps
  bool only_admits = false;     // launches are held against the card's limits, but do not run
  int launches = 0;
  std::vector<std::unique_ptr<void, void (*)(void*)>> allocations;
};

// Sets the limits that the runtime reports and enforces. At first they are an H100's.
void insert_card(const jaxpool::gpu::Card& card);

// Reads the .ptx files of a folder. Their kernels replace any of the same names. The folders that
// JAXPOOL_TEST_PTX lists, with colons between them, are read at the start.
void load_folder(const std::filesystem::path& folder);

// The C++ name of each kernel of the program, and whether it has run.
std::map<std::string, bool> kernels_run();

}  // namespace ptx
