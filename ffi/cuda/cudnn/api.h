// The part of cuDNN 9 that pooling needs, declared here so that a build needs none of its headers.
// tests/native/check_cudnn.cc holds these declarations against the real ones.
#pragma once

#include <cstddef>

namespace jaxpool::cudnn {

enum Mode : int { kMax = 0, kAveragePadded = 1, kAverageReal = 2, kMaxDeterministic = 3 };
enum DataType : int { kFloat = 0, kDouble = 1, kHalf = 2 };
inline constexpr int kSuccess = 0, kPropagateNan = 1;
inline constexpr size_t kOldestVersion = 90000;

// Handles, streams and descriptors are opaque pointers, and enumerations are int.
#define JAXPOOL_CUDNN_FUNCTIONS(X)                                                               \
  X(cudnnGetVersion, size_t())                                                                   \
  X(cudnnGetErrorString, const char*(int))                                                       \
  X(cudnnCreate, int(void**))                                                                    \
  X(cudnnSetStream, int(void*, void*))                                                           \
  X(cudnnCreateTensorDescriptor, int(void**))                                                    \
  X(cudnnDestroyTensorDescriptor, int(void*))                                                    \
  X(cudnnSetTensorNdDescriptor, int(void*, int, int, const int*, const int*))                    \
  X(cudnnCreatePoolingDescriptor, int(void**))                                                   \
  X(cudnnDestroyPoolingDescriptor, int(void*))                                                   \
  X(cudnnSetPoolingNdDescriptor, int(void*, int, int, int, const int*, const int*, const int*))  \
  X(cudnnGetPoolingNdForwardOutputDim, int(void*, void*, int, int*))                             \
  X(cudnnPoolingForward,                                                                         \
    int(void*, void*, const void*, void*, const void*, const void*, void*, void*))               \
  X(cudnnPoolingBackward, int(void*, void*, const void*, void*, const void*, void*, const void*, \
                              void*, const void*, const void*, void*, void*))

struct Api {
  template <class Function>
  using Pointer = Function*;
#define JAXPOOL_DECLARE(name, ...) Pointer<__VA_ARGS__> name;
  JAXPOOL_CUDNN_FUNCTIONS(JAXPOOL_DECLARE)
#undef JAXPOOL_DECLARE

  // Throws std::runtime_error with cuDNN's name for any status but success.
  void check(int status, const char* function) const;
};

// Throws std::runtime_error if the library is missing, incomplete or too old.
Api load(const char* library);

// JAX's CUDA plugin has loaded this library by the time that a handler runs.
inline const Api& installed() {
  static const Api api = load("libcudnn.so.9");
  return api;
}

}  // namespace jaxpool::cudnn
