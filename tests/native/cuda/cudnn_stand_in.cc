// A libcudnn.so.9 that needs no GPU. The real library's parts make and check the descriptors. The
// calls that need a device are loops that compute what those descriptors say, with the faults that
// cuDNN is reported to have:
// - a maximum starts from the lowest finite number, so a window of -inf has no winner;
// - a call with a long window goes wrong past its first 2^23 results.
#include <cuda_fp16.h>
#include <cudnn.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

namespace {

constexpr int kRank = 5, kAxes = 3;  // a batch, channels, and a depth that 2-D calls lack
constexpr int64_t kSoundResults = 1 << 23, kShortWindowTaps = 27;

thread_local cudaStream_t current_stream;

// Puts a depth of `absent` before the last two of `count` numbers.
void add_depth(int* numbers, int count, int absent) {
  std::copy_backward(numbers + count - 2, numbers + count, numbers + count + 1);
  numbers[count - 2] = absent;
}

struct Tensor {
  Tensor(cudnnTensorDescriptor_t descriptor, const void* data) : data(const_cast<void*>(data)) {
    int rank;
    cudnnGetTensorNdDescriptor(descriptor, kRank, &type, &rank, sizes, strides);
    if (rank < kRank) add_depth(sizes, rank, 1), add_depth(strides, rank, 0);
    for (const int size : sizes) count *= size;
  }

  double operator[](int64_t i) const {
    if (type == CUDNN_DATA_HALF) return __half2float(static_cast<__half*>(data)[i]);
    return type == CUDNN_DATA_FLOAT ? static_cast<float*>(data)[i] : static_cast<double*>(data)[i];
  }

  double lowest() const {
    return type == CUDNN_DATA_HALF ? -65504 : type == CUDNN_DATA_FLOAT ? -FLT_MAX : -DBL_MAX;
  }

  // Our tensors are dense, so `values` is in the order of memory.
  void blend(const void* alpha, const std::vector<double>& values, const void* beta) const {
    for (int64_t i = 0; i < count; ++i) {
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
  int sizes[kRank], strides[kRank];
  int64_t count = 1;
};

struct Windows {
  explicit Windows(cudnnPoolingDescriptor_t descriptor) {
    int axes;
    cudnnGetPoolingNdDescriptor(descriptor, kAxes, &mode, &nan, &axes, window, padding, stride);
    if (axes < kAxes) add_depth(window, 2, 1), add_depth(padding, 2, 0), add_depth(stride, 2, 1);
  }

  bool is_max() const {
    return mode == CUDNN_POOLING_MAX || mode == CUDNN_POOLING_MAX_DETERMINISTIC;
  }
  int64_t taps() const { return int64_t{window[0]} * window[1] * window[2]; }

  // Lists the indices in `x` of the real elements of the result at `position`.
  void list(const Tensor& x, const int* position, std::vector<int64_t>& elements) const {
    int64_t begin[kAxes], end[kAxes];
    for (int a = 0; a < kAxes; ++a) {
      const int64_t start = int64_t{position[2 + a]} * stride[a] - padding[a];
      begin[a] = std::max<int64_t>(start, 0);
      end[a] = std::min<int64_t>(start + window[a], x.sizes[2 + a]);
    }
    const int64_t image = int64_t{position[0]} * x.strides[0] + int64_t{position[1]} * x.strides[1];
    elements.clear();
    for (int64_t d = begin[0]; d < end[0]; ++d) {
      for (int64_t h = begin[1]; h < end[1]; ++h) {
        const int64_t row = image + d * x.strides[2] + h * x.strides[3];
        for (int64_t w = begin[2]; w < end[2]; ++w) elements.push_back(row + w * x.strides[4]);
      }
    }
  }

  // Of equals the last, since nothing may rely on the first. Negative if there is none.
  int64_t winner(const Tensor& x, const std::vector<int64_t>& elements) const {
    int64_t winner = -1;
    double best = x.lowest();
    for (const int64_t i : elements) {
      if (x[i] >= best || (nan == CUDNN_PROPAGATE_NAN && std::isnan(x[i]))) winner = i, best = x[i];
    }
    return winner;
  }

  cudnnPoolingMode_t mode;
  cudnnNanPropagation_t nan;
  int window[kAxes], padding[kAxes], stride[kAxes];
};

// Calls add(x index, y index, weight) for each element that has a part in each result.
template <class Add>
void for_each_term(const Windows& windows, const Tensor& x, const Tensor& y, Add add) {
  const bool is_long = windows.taps() > kShortWindowTaps;
  std::vector<int64_t> elements;
  int position[kRank] = {};
  for (int64_t left = is_long ? std::min(y.count, kSoundResults) : y.count; left > 0; --left) {
    int64_t to = 0;
    for (int dim = 0; dim < kRank; ++dim) to += int64_t{position[dim]} * y.strides[dim];
    windows.list(x, position, elements);
    if (windows.is_max()) {
      if (const int64_t winner = windows.winner(x, elements); winner >= 0) add(winner, to, 1.0);
    } else {
      const bool counts_padding = windows.mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
      const double weight = 1.0 / (counts_padding ? windows.taps() : std::ssize(elements));
      for (const int64_t i : elements) add(i, to, weight);
    }
    for (int dim = kRank - 1; dim >= 0 && ++position[dim] == y.sizes[dim]; --dim) position[dim] = 0;
  }
}

bool is_capturing() {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (current_stream) cudaStreamIsCapturing(current_stream, &status);
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return *handle = nullptr, CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t stream) {
  return current_stream = stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t, cudnnPoolingDescriptor_t pooling,
                                  const void* alpha, cudnnTensorDescriptor_t x_descriptor,
                                  const void* x_data, const void* beta,
                                  cudnnTensorDescriptor_t y_descriptor, void* y_data) {
  if (is_capturing()) return CUDNN_STATUS_SUCCESS;
  const Tensor x(x_descriptor, x_data), y(y_descriptor, y_data);
  const Windows windows(pooling);
  std::vector<double> values(y.count, windows.is_max() ? x.lowest() : 0);
  for_each_term(windows, x, y, [&](int64_t i, int64_t o, double weight) {
    values.at(o) = windows.is_max() ? x[i] : values.at(o) + weight * x[i];
  });
  y.blend(alpha, values, beta);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t, cudnnPoolingDescriptor_t pooling,
                                   const void* alpha, cudnnTensorDescriptor_t, const void*,
                                   cudnnTensorDescriptor_t dy_descriptor, const void* dy_data,
                                   cudnnTensorDescriptor_t x_descriptor, const void* x_data,
                                   const void* beta, cudnnTensorDescriptor_t dx_descriptor,
                                   void* dx_data) {
  if (is_capturing()) return CUDNN_STATUS_SUCCESS;
  const Tensor x(x_descriptor, x_data), dy(dy_descriptor, dy_data), dx(dx_descriptor, dx_data);
  std::vector<double> sums(dx.count);
  for_each_term(Windows(pooling), x, dy,
                [&](int64_t i, int64_t o, double weight) { sums.at(i) += weight * dy[o]; });
  dx.blend(alpha, sums, beta);
  return CUDNN_STATUS_SUCCESS;
}
