// Our use of cuDNN against its real header and descriptors, neither of which needs a GPU.
#include <cudnn.h>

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

// The stand-in, under watch.
cudnn::Api watched() {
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
  api.cudnnSetTensorNdDescriptor = [](void* d, int type, int rank, const int* sizes,
                                      const int* strides) {
    const int64_t elements = std::accumulate(sizes, sizes + rank, int64_t{1}, std::multiplies());
    expect(sizes[0] <= limits.batch && elements <= limits.elements, "the limits");
    return cudnn::installed().cudnnSetTensorNdDescriptor(d, type, rank, sizes, strides);
  };
  if (status_to_return) api.cudnnPoolingForward = [](auto...) { return status_to_return; };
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
  // Handlers do not simplify the geometry, so the batch may come as an axis with a window of 1.
  Geometry& geometry = call.geometry;
  if (geometry.axes[0] == Axis{} && geometry.outer % 2 == 0) {
    geometry.outer /= 2;
    geometry.axes[0] = sliding(2, 1);
  }
  cudnn::run(watched(), 0, &limits, call, limits);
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
  limits = {.long_window_results = 5};
  expect_error("long windows in one image", [&] { check(1, 1, {sliding(40, 28)}); });
  limits = {};
  status_to_return = CUDNN_STATUS_NOT_SUPPORTED;
  expect_error("cudnnPoolingForward failed with CUDNN_STATUS_NOT_SUPPORTED",
               [&] { check(1, 1, {sliding(8, 2)}); });
  expect(open_descriptors == 0 && handles_made == 1, "descriptors are released and handles kept");

  expect_error("did not load", [] { cudnn::load("libcudnn_absent.so"); });
  expect_error("has no cudnnGetVersion", [] { cudnn::load("libm.so.6"); });
  expect_error("is version 8907", [] { cudnn::load(OLD_CUDNN); });
  std::printf("cuDNN %zu agrees\n", cudnnGetVersion());
}
