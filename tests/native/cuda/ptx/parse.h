// PTX as nvcc writes it, to Kernels. Whatever is not understood is a Fault.
#pragma once

#include <filesystem>

#include "ptx/kernel.h"

namespace ptx {

// The text of one kernel. Parsing waits for a launch, since most programs use few of them.
struct Source {
  std::string file;
  std::string declarations;  // of the whole file
  int first_line;
  std::string text;
};

// By mangled name.
std::map<std::string, Source> read_kernels(const std::filesystem::path& file);

Kernel parse(const Source& source);

}  // namespace ptx
