# The kernels without Python or XLA. The Makefile beside this file builds and runs them.
cmake_minimum_required(VERSION 3.25)
project(jaxpool_native_tests LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(JAXPOOL_WERROR ON)
option(JAXPOOL_WIDE "Also test 64-byte vectors in portable code" OFF)

add_subdirectory(../../ffi/common common)
add_subdirectory(../../ffi/cpu cpu)

find_package(Threads REQUIRED)
add_executable(check_cpu check_cpu.cc)
target_link_libraries(check_cpu PRIVATE jaxpool_cpu Threads::Threads)
if(JAXPOOL_WIDE)
  jaxpool_add_instruction_set(wide 64 -march=native -mno-avx512f)
  target_compile_definitions(check_cpu PRIVATE JAXPOOL_WIDE)
endif()
