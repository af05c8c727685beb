// Our use of cuDNN against its real header and library, neither of which needs a GPU to describe a
// call. Only the calls that compute are stood in for, by loops that follow the real descriptors.
#include <cudnn.h>

#include <utility>

#include "cuda/cudnn/pooling.h"
#include "reference.h"

using namespace jaxpool;
using namespace jaxpool::test;

// A real type as the ABI sees it.
template <class T>
struct Plain {
  using Type = T;
};
template <class T>
  requires std::is_enum_v<T>
struct Plain<T> {
  static_assert(sizeof(T) == sizeof(int));
  using Type = int;
};
template <class T>
struct Plain<T*> {
  using Type = std::conditional_t<std::is_class_v<T>, void, typename Plain<T>::Type>*;
};
template <class Result, class... Parameters>
struct Plain<Result(Parameters...)> {
  using Type = typename Plain<Result>::Type(typename Plain<Parameters>::Type...);
};
#define JAXPOOL_COMPARE(name, ...) \
  static_assert(std::is_same_v<Plain<decltype(name)>::Type, __VA_ARGS__>, #name);
JAXPOOL_CUDNN_FUNCTIONS(JAXPOOL_COMPARE)
static_assert(+cudnn::kMax == CUDNN_POOLING_MAX &&
              +cudnn::kMaxDeterministic == CUDNN_POOLING_MAX_DETERMINISTIC &&
              +cudnn::kAveragePadded == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING &&
              +cudnn::kAverageReal == CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING);
static_assert(+cudnn::kFloat == CUDNN_DATA_FLOAT && +cudnn::kDouble == CUDNN_DATA_DOUBLE &&
              +cudnn::kHalf == CUDNN_DATA_HALF);
static_assert(cudnn::kSuccess == CUDNN_STATUS_SUCCESS &&
              cudnn::kPropagateNan == CUDNN_PROPAGATE_NAN);

void expect(bool condition, const std::string& what) {
  if (condition) return;
  std::fprintf(stderr, "failed: %s\n", what.c_str());
  std::exit(1);
}

template <class Action>
void expect_error(const char* cause, Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    return expect(std::strstr(error.what(), cause), std::string(cause) + " in " + error.what());
  }
  expect(false, std::string("an error about ") + cause);
}

int handles_made = 0, open_descriptors = 0, status_to_return = 0;
cudnn::Limits limits;

struct Tensor {
  explicit Tensor(void* descriptor) {
    cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t(descriptor), 5, &type, &rank, sizes,
                               strides);
  }
  int count() const { return std::accumulate(sizes, sizes + rank, 1, std::multiplies()); }
  cudnnDataType_t type;
  int rank, sizes[5], strides[5];
};

// Calls add(x index, y index, weight) for each real tap of an average that counts padding.
template <class Add>
int for_each_tap(void* windows, const void* alpha, const Tensor& x, const Tensor& y, Add add) {
  cudnnPoolingMode_t mode;
  cudnnNanPropagation_t nan;
  int rank, window[3], padding[3], stride[3];
  cudnnGetPoolingNdDescriptor(cudnnPoolingDescriptor_t(windows), 3, &mode, &nan, &rank, window,
                              padding, stride);
  expect(+mode == cudnn::kAveragePadded && nan == CUDNN_PROPAGATE_NAN && rank == x.rank - 2,
         "the mode");
  expect(x.sizes[0] <= limits.batch && std::max(x.count(), y.count()) <= limits.elements,
         "the limits");
  const int taps = std::accumulate(window, window + rank, 1, std::multiplies());
  const double scale = x.type == CUDNN_DATA_DOUBLE ? *static_cast<const double*>(alpha)
                                                   : *static_cast<const float*>(alpha);
  for (int64_t item = 0; item < int64_t{y.count()} * taps; ++item) {
    int64_t rest = item, from = 0, to = 0;
    bool is_real = true;
    for (int dim = 0; dim < x.rank; ++dim) {
      const int64_t o = std::exchange(rest, rest / y.sizes[dim]) % y.sizes[dim], a = dim - 2;
      const int64_t i =
          a < 0 ? o
                : o * stride[a] - padding[a] + std::exchange(rest, rest / window[a]) % window[a];
      is_real &= i >= 0 && i < x.sizes[dim];
      from += i * x.strides[dim], to += o * y.strides[dim];
    }
    if (is_real) add(from, to, scale / taps);
  }
  return status_to_return;
}

template <class Real>
cudnn::Api stand_in() {
  cudnn::Api api = cudnn::installed();
  api.cudnnCreate = [](void** handle) { return *handle = &++handles_made, 0; };
  api.cudnnSetStream = [](void* handle, void* stream) { return int(!handle || stream != &limits); };
  api.cudnnCreateTensorDescriptor = [](void** d) {
    return ++open_descriptors, cudnn::installed().cudnnCreateTensorDescriptor(d);
  };
  api.cudnnCreatePoolingDescriptor = [](void** d) {
    return ++open_descriptors, cudnn::installed().cudnnCreatePoolingDescriptor(d);
  };
  api.cudnnDestroyTensorDescriptor = [](void* d) {
    return --open_descriptors, cudnn::installed().cudnnDestroyTensorDescriptor(d);
  };
  api.cudnnDestroyPoolingDescriptor = [](void* d) {
    return --open_descriptors, cudnn::installed().cudnnDestroyPoolingDescriptor(d);
  };
  api.cudnnPoolingForward = [](void*, void* windows, const void* alpha, void* x_descriptor,
                               const void* x, const void* beta, void* y_descriptor, void* y) {
    expect(*static_cast<const Real*>(beta) == 0, "beta");
    return for_each_tap(windows, alpha, Tensor(x_descriptor), Tensor(y_descriptor),
                        [&](int64_t i, int64_t o, double weight) {
                          static_cast<Real*>(y)[o] += Real(weight * static_cast<const Real*>(x)[i]);
                        });
  };
  api.cudnnPoolingBackward = [](void*, void* windows, const void* alpha, void*, const void*,
                                void* dy_descriptor, const void* dy, void*, const void*,
                                const void*, void* dx_descriptor, void* dx) {
    return for_each_tap(windows, alpha, Tensor(dx_descriptor), Tensor(dy_descriptor),
                        [&](int64_t i, int64_t o, double weight) {
                          static_cast<Real*>(dx)[i] +=
                              Real(weight * static_cast<const Real*>(dy)[o]);
                        });
  };
  return api;
}

// Sums and their gradients, as averages with a scale.
void through_cudnn(const Problem& problem) {
  const auto& axes = problem.geometry.axes;
  const double taps = double(axes[0].window * axes[1].window * axes[2].window);
  cudnn::Call call{problem.geometry, problem.dtype, cudnn::kAveragePadded, taps,
                   problem.source,   problem.result};
  if (problem.op == Op::kSpread) {
    call.x = call.dx = problem.result;
    call.dy = call.y = const_cast<void*>(problem.source);
  }
  std::memset(problem.result, 0, problem.result_elements() * size_of(problem.dtype));
  cudnn::run(problem.dtype == DType::kF64 ? stand_in<double>() : stand_in<float>(), 0, &limits,
             call, limits);
}

int main() {
  Random random(0);
  const auto check = [&](int64_t outer, int64_t inner, std::vector<Axis> axes) {
    const Case c{outer,
                 inner,
                 axes,
                 one_of(random, {DType::kF32, DType::kF64}),
                 false,
                 Activation::kNone,
                 Divisor::kConstant,
                 1,
                 0};
    Checker(c, random, {{through_cudnn}}).check_sums();
  };
  for (int i = 0; i < 300; ++i) {
    std::vector<Axis> axes(between(random, 1, 3));
    for (Axis& axis : axes) {
      const int64_t window = between(random, 1, 3), padding = between(random, 0, window - 1);
      axis = sliding(between(random, window, 6), window, between(random, 1, 3), padding, padding);
    }
    limits = i % 2 ? cudnn::Limits{} : cudnn::Limits{.elements = 2000, .batch = 3};
    check(one_of(random, {1, 7, 12}), one_of(random, {1, 3}), axes);
  }
  limits = {};
  check(70001, 2, {sliding(3, 2)});

  expect_error("no dilation", [&] { check(1, 1, {sliding(9, 2, 1, 0, 0, 2)}); });
  expect_error("another output size", [&] { check(1, 1, {sliding(8, 3, 2, 0, 1)}); });
  expect_error("real element", [&] { check(1, 1, {sliding(8, 2, 1, 2, 2)}); });
  status_to_return = CUDNN_STATUS_NOT_SUPPORTED;
  expect_error("cudnnPoolingForward failed with CUDNN_STATUS_NOT_SUPPORTED",
               [&] { check(1, 1, {sliding(8, 2)}); });
  expect(open_descriptors == 0 && handles_made == 1, "descriptors are released and handles kept");

  expect_error("did not load", [] { cudnn::load("libcudnn_absent.so"); });
  expect_error("has no cudnnGetVersion", [] { cudnn::load("libm.so.6"); });
  expect_error("is version 8907", [] { cudnn::load(OLD_CUDNN); });
  std::printf("cuDNN %zu agrees\n", cudnnGetVersion());
}
