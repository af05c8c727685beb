#include "cudnn_stand_in.h"

#include <cuda_fp16.h>
#include <cudnn.h>

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

namespace jaxpool::test {
namespace {

constexpr int kMaxRank = 5;

struct Tensor {
  Tensor(void* descriptor, const void* data) : data(const_cast<void*>(data)) {
    cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t(descriptor), kMaxRank, &type, &rank, sizes,
                               strides);
  }

  int count() const { return std::accumulate(sizes, sizes + rank, 1, std::multiplies()); }

  double operator[](int64_t i) const {
    if (type == CUDNN_DATA_HALF) return __half2float(static_cast<__half*>(data)[i]);
    return type == CUDNN_DATA_FLOAT ? static_cast<float*>(data)[i] : static_cast<double*>(data)[i];
  }

  // Our tensors are dense, so `values` is in the order of memory.
  void blend(const void* alpha, const std::vector<double>& values, const void* beta) const {
    for (size_t i = 0; i < values.size(); ++i) {
      const double value =
          scalar(alpha) * values[i] + (scalar(beta) ? scalar(beta) * (*this)[i] : 0);
      if (type == CUDNN_DATA_HALF) static_cast<__half*>(data)[i] = __double2half(value);
      if (type == CUDNN_DATA_FLOAT) static_cast<float*>(data)[i] = float(value);
      if (type == CUDNN_DATA_DOUBLE) static_cast<double*>(data)[i] = value;
    }
  }

  double scalar(const void* address) const {
    return type == CUDNN_DATA_DOUBLE ? *static_cast<const double*>(address)
                                     : *static_cast<const float*>(address);
  }

  void* data;
  cudnnDataType_t type;
  int rank, sizes[kMaxRank], strides[kMaxRank];
};

// Calls add(x index, y index, weight) for each element that has a part in each result.
template <class Add>
void for_each_term(void* windows, const Tensor& x, const Tensor& y, Add add) {
  cudnnPoolingMode_t mode;
  cudnnNanPropagation_t nan;
  int rank, window[kMaxRank - 2], padding[kMaxRank - 2], stride[kMaxRank - 2];
  cudnnGetPoolingNdDescriptor(cudnnPoolingDescriptor_t(windows), kMaxRank - 2, &mode, &nan, &rank,
                              window, padding, stride);
  const int taps = std::accumulate(window, window + rank, 1, std::multiplies());
  std::vector<int64_t> real;
  for (int item = 0; item < y.count(); ++item) {
    int64_t to = 0;
    real.clear();
    for (int tap = 0; tap < taps; ++tap) {
      int rest = item, rest_of_tap = tap;
      int64_t from = to = 0;
      bool is_real = true;
      for (int dim = x.rank - 1; dim >= 0; --dim) {
        const int o = std::exchange(rest, rest / y.sizes[dim]) % y.sizes[dim], a = dim - 2;
        const int t = a < 0 ? 0 : std::exchange(rest_of_tap, rest_of_tap / window[a]) % window[a];
        const int64_t i = a < 0 ? o : o * stride[a] - padding[a] + t;
        is_real &= i >= 0 && i < x.sizes[dim];
        from += i * x.strides[dim];
        to += int64_t{o} * y.strides[dim];
      }
      if (is_real) real.push_back(from);
    }
    if (mode == CUDNN_POOLING_MAX || mode == CUDNN_POOLING_MAX_DETERMINISTIC) {
      int64_t best = real.front();  // of equals the last, since nothing may rely on the first
      for (const int64_t i : real) {
        if (x[i] >= x[best] || (nan == CUDNN_PROPAGATE_NAN && std::isnan(x[i]))) best = i;
      }
      add(best, to, 1.0);
    } else {
      const bool counts_padding = mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
      for (const int64_t i : real) add(i, to, 1.0 / (counts_padding ? taps : real.size()));
    }
  }
}

int forward(void*, void* windows, const void* alpha, void* x_descriptor, const void* x_data,
            const void* beta, void* y_descriptor, void* y_data) {
  const Tensor x(x_descriptor, x_data), y(y_descriptor, y_data);
  std::vector<double> sums(y.count());
  for_each_term(windows, x, y,
                [&](int64_t i, int64_t o, double weight) { sums.at(o) += weight * x[i]; });
  y.blend(alpha, sums, beta);
  return cudnn::kSuccess;
}

int backward(void*, void* windows, const void* alpha, void*, const void*, void* dy_descriptor,
             const void* dy_data, void* x_descriptor, const void* x_data, const void* beta,
             void* dx_descriptor, void* dx_data) {
  const Tensor x(x_descriptor, x_data), dy(dy_descriptor, dy_data), dx(dx_descriptor, dx_data);
  std::vector<double> sums(dx.count());
  for_each_term(windows, x, dy,
                [&](int64_t i, int64_t o, double weight) { sums.at(i) += weight * dy[o]; });
  dx.blend(alpha, sums, beta);
  return cudnn::kSuccess;
}

}  // namespace

cudnn::Api cudnn_stand_in() {
  cudnn::Api api = cudnn::installed();
  api.cudnnCreate = [](void** handle) {
    *handle = nullptr;
    return cudnn::kSuccess;
  };
  api.cudnnSetStream = [](void*, void*) { return cudnn::kSuccess; };
  api.cudnnPoolingForward = forward;
  api.cudnnPoolingBackward = backward;
  return api;
}

}  // namespace jaxpool::test
