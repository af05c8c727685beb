add_library(jaxpool_cuda_plan STATIC block_reduce.cc many_images.cc plan.cc separable.cc strip.cc text.cc)
target_link_libraries(jaxpool_cuda_plan PUBLIC jaxpool_common)
