# The CUDA side on the host, with no GPU and no nvcc. tests/gpu.mk builds and runs these targets.
# NVIDIA_DIR holds the packages cu13 and cudnn from PyPI.
cmake_minimum_required(VERSION 3.26)
project(jaxpool_cuda_on_host LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(JAXPOOL_WERROR ON)
set(FFI ${CMAKE_CURRENT_SOURCE_DIR}/../../../ffi)

include_directories(..)
include_directories(SYSTEM ${NVIDIA_DIR}/cu13/include ${NVIDIA_DIR}/cudnn/include)
add_compile_options(-fno-strict-aliasing -Wno-deprecated-declarations)
add_subdirectory(${FFI}/common common)
add_subdirectory(${FFI}/cuda/plan plan)

include(${FFI}/cuda/formats.cmake)
jaxpool_sources_by_format(kernel_sources host_launch.cc)
add_library(kernels OBJECT ${kernel_sources})
target_link_libraries(kernels PUBLIC jaxpool_cuda_plan)

add_library(cudnn_calls OBJECT ${FFI}/cuda/cudnn/api.cc ${FFI}/cuda/cudnn/pooling.cc cudnn_stand_in.cc)
target_link_libraries(cudnn_calls PUBLIC jaxpool_common ${NVIDIA_DIR}/cudnn/lib/libcudnn.so.9)

add_executable(check_cuda check_cuda.cc)
target_link_libraries(check_cuda PRIVATE kernels)

file(CONFIGURE OUTPUT old_cudnn.cc CONTENT "extern \"C\" unsigned long cudnnGetVersion() { return 8907; }")
add_library(old_cudnn MODULE ${CMAKE_CURRENT_BINARY_DIR}/old_cudnn.cc)
add_executable(check_cudnn check_cudnn.cc)
add_dependencies(check_cudnn old_cudnn)
target_compile_definitions(check_cudnn PRIVATE OLD_CUDNN="$<TARGET_FILE:old_cudnn>")
target_link_libraries(check_cudnn PRIVATE cudnn_calls)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED PATHS ${Python_SITELIB}/nanobind/cmake)

nanobind_add_module(cuda_on_host NB_SUPPRESS_WARNINGS NOMINSIZE host_module.cc)
set_target_properties(cuda_on_host PROPERTIES CXX_VISIBILITY_PRESET default)
target_include_directories(cuda_on_host SYSTEM PRIVATE ${Python_SITELIB}/jaxlib/include)
target_link_libraries(cuda_on_host PRIVATE kernels cudnn_calls)

nanobind_add_module(cuda_launches NB_SUPPRESS_WARNINGS NOMINSIZE ../../../benchmarks/ceilings/launches.cc)
target_link_libraries(cuda_launches PRIVATE jaxpool_cuda_plan)
