# The CUDA module with no GPU. tests/gpu.mk builds and runs these targets, and gives
#   MODULE_BUILD   the build folder of jaxpool._cuda, whose objects are linked again here
#   NVIDIA_DIR     the packages cu13 and cudnn from PyPI
cmake_minimum_required(VERSION 3.26)
project(jaxpool_cuda_interpreted LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(JAXPOOL_WERROR ON)
set(FFI ${CMAKE_CURRENT_SOURCE_DIR}/../../../ffi)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED PATHS ${Python_SITELIB}/nanobind/cmake)

include_directories(. .. ${FFI})
include_directories(SYSTEM ${NVIDIA_DIR}/cu13/include ${NVIDIA_DIR}/cudnn/include)
add_compile_options(-Wall -Wextra -Werror -Wno-deprecated-declarations)

# What stands in for NVIDIA's libraries.
file(GLOB interpreter_sources CONFIGURE_DEPENDS ptx/*.cc)
add_library(ptx SHARED ${interpreter_sources})
target_compile_options(ptx PRIVATE -O3 -march=native -ffp-contract=off -fno-semantic-interposition)

add_library(cudnn SHARED cudnn_stand_in.cc)
set_target_properties(cudnn PROPERTIES SOVERSION 9)
target_compile_options(cudnn PRIVATE -O2 -fno-strict-aliasing)
target_link_libraries(cudnn PUBLIC ptx ${NVIDIA_DIR}/cudnn/lib/libcudnn_ops.so.9
                      ${NVIDIA_DIR}/cudnn/lib/libcudnn_graph.so.9)

# For Python: the whole module, over those stand-ins.
file(GLOB_RECURSE module_objects CONFIGURE_DEPENDS ${MODULE_BUILD}/ffi/cuda/CMakeFiles/_cuda.dir/*.o)
file(GLOB_RECURSE module_archives CONFIGURE_DEPENDS ${MODULE_BUILD}/*.a)
list(JOIN module_archives "," module_archives)
add_library(_cuda MODULE ${module_objects})
set_target_properties(_cuda PROPERTIES PREFIX "" LINKER_LANGUAGE CXX)
target_link_options(_cuda PRIVATE LINKER:--no-as-needed)  # cuDNN is opened by its name
target_link_libraries(_cuda PRIVATE "$<LINK_GROUP:RESCAN,${module_archives}>" ptx cudnn)

add_library(xla_bridge MODULE xla_bridge.cc)
target_include_directories(xla_bridge SYSTEM PRIVATE ${Python_SITELIB}/jaxlib/include)
target_link_libraries(xla_bridge PRIVATE ptx)

# For C++: the module's kernels, under planners and cuDNN calls that are sanitized.
add_subdirectory(${FFI}/common common)
add_subdirectory(${FFI}/cuda/plan plan)
add_library(sanitized INTERFACE)
target_compile_options(sanitized INTERFACE -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
target_link_options(sanitized INTERFACE -fsanitize=address,undefined)
target_link_libraries(jaxpool_common PRIVATE sanitized)
target_link_libraries(jaxpool_cuda_plan PRIVATE sanitized)

set(kernel_objects ${module_objects})
list(FILTER kernel_objects INCLUDE REGEX "\\.cu\\.o$")
add_library(interpreted_gpu STATIC interpreted_gpu.cc ${kernel_objects})
target_link_libraries(interpreted_gpu PUBLIC jaxpool_cuda_plan ptx)

add_executable(check_cuda check_cuda.cc)
target_link_libraries(check_cuda PRIVATE interpreted_gpu)
target_compile_options(check_cuda PRIVATE -O1)

file(CONFIGURE OUTPUT old_cudnn.cc CONTENT "extern \"C\" unsigned long cudnnGetVersion() { return 8907; }")
add_library(old_cudnn MODULE ${CMAKE_CURRENT_BINARY_DIR}/old_cudnn.cc)
add_executable(check_cudnn check_cudnn.cc ${FFI}/cuda/cudnn/api.cc ${FFI}/cuda/cudnn/pooling.cc)
add_dependencies(check_cudnn old_cudnn)
target_compile_definitions(check_cudnn PRIVATE OLD_CUDNN="$<TARGET_FILE:old_cudnn>")
target_link_options(check_cudnn PRIVATE LINKER:--no-as-needed)
target_link_libraries(check_cudnn PRIVATE jaxpool_common cudnn sanitized)

# Python cannot load the sanitized planners, so the ceiling report takes the module's.
nanobind_add_module(cuda_launches NB_SUPPRESS_WARNINGS NOMINSIZE ../../../benchmarks/ceilings/launches.cc)
target_link_libraries(cuda_launches PRIVATE ${MODULE_BUILD}/ffi/cuda/plan/libjaxpool_cuda_plan.a
                      ${MODULE_BUILD}/ffi/common/libjaxpool_common.a)
