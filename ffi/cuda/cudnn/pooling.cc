#include "cuda/cudnn/pooling.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#define JAXPOOL_CALL(function, ...) api.check(api.function(__VA_ARGS__), #function)

namespace jaxpool::cudnn {
namespace {

constexpr int64_t kMaxPlanes = 1024;  // bounds the search for a number that divides the batch

using Numbers = std::array<int, kMaxAxes + 2>;
using Descriptor = std::unique_ptr<void, int (*)(void*)>;

// A handle serves one thread at a time. Making one is slow, so they are kept for good.
class BorrowedHandle {
 public:
  BorrowedHandle(const Api& api, int device) : device_(device) {
    const std::lock_guard lock(mutex_);
    if (auto idle = idle_.extract(device)) {
      handle_ = idle.mapped();
    } else {
      JAXPOOL_CALL(cudnnCreate, &handle_);
    }
  }
  BorrowedHandle(const BorrowedHandle&) = delete;
  ~BorrowedHandle() {
    const std::lock_guard lock(mutex_);
    idle_.emplace(device_, handle_);
  }
  void* get() const { return handle_; }

 private:
  static inline std::mutex mutex_;
  static inline std::multimap<int, void*> idle_;
  int device_;
  void* handle_ = nullptr;
};

// A first axis that pooling leaves alone is more batch, so cuDNN's faster 2-D kernels can run.
Geometry without_idle_depth(Geometry geometry) {
  if (geometry.axes[0].is_identity()) geometry.outer *= std::exchange(geometry.axes[0], {}).size;
  return geometry;
}

// cuDNN takes two or three pooled axes, behind a batch and channels.
struct Shape {
  Shape(const Geometry& geometry, int64_t planes_per_image)
      : axes(std::span(geometry.axes).last(geometry.axes[0] == Axis{} ? 2 : 3)),
        rank(int(axes.size()) + 2),
        inner(geometry.inner),
        channels(planes_per_image * inner) {}

  Numbers sizes(int64_t batch, int64_t Axis::* side) const {
    Numbers sizes{int(batch), int(channels)};
    std::ranges::transform(axes, sizes.begin() + 2, [&](const Axis& a) { return int(a.*side); });
    return sizes;
  }

  std::span<const Axis> axes;
  int rank;
  int64_t inner, channels;
};

Descriptor describe_tensor(const Api& api, DType dtype, const Shape& shape, const Numbers& sizes) {
  Numbers strides;
  int stride = int(shape.inner);
  for (int dim = shape.rank - 1; dim >= 2; --dim) strides[dim] = stride, stride *= sizes[dim];
  strides[1] = shape.inner > 1 ? 1 : stride;
  strides[0] = stride * int(shape.channels / shape.inner);
  void* made;
  JAXPOOL_CALL(cudnnCreateTensorDescriptor, &made);
  Descriptor descriptor(made, api.cudnnDestroyTensorDescriptor);
  const DataType type = dtype == DType::kF64 ? kDouble : dtype == DType::kF32 ? kFloat : kHalf;
  JAXPOOL_CALL(cudnnSetTensorNdDescriptor, made, type, shape.rank, sizes.data(), strides.data());
  return descriptor;
}

Descriptor describe_windows(const Api& api, Mode mode, const Shape& shape) {
  void* made;
  JAXPOOL_CALL(cudnnCreatePoolingDescriptor, &made);
  Descriptor descriptor(made, api.cudnnDestroyPoolingDescriptor);
  JAXPOOL_CALL(cudnnSetPoolingNdDescriptor, made, mode, kPropagateNan, shape.rank - 2,
               &shape.sizes(0, &Axis::window)[2], &shape.sizes(0, &Axis::pad_low)[2],
               &shape.sizes(0, &Axis::stride)[2]);
  return descriptor;
}

// The descriptors accept more than the kernels do. jaxpool/_backends/cudnn.py says the same with
// details.
void require_expressible(const Call& call) {
  require(call.mode >= kMax && call.mode <= kMaxDeterministic, "mode must be from 0 to 3");
  require(call.dtype == DType::kF64 || call.dtype == DType::kF32 || call.dtype == DType::kF16,
          "cuDNN takes float64, float32 and float16");
  for (const Axis& axis : call.geometry.axes) {
    require(!axis.adaptive && axis.dilation == 1, "cuDNN has no uneven bins and no dilation");
    require(axis.size > 0 && axis.pad_low >= 0 && axis.pad_high >= 0 && axis.pad_low < axis.window,
            "cuDNN needs a real element in every window, and cannot crop");
    require(axis.size + 2 * axis.pad_low <= INT32_MAX, "cuDNN takes padded sizes below 2^31");
  }
}

int64_t most_outer_in_a_call(const Geometry& geometry, const Limits& limits) {
  const int64_t results = geometry.out_pixels() * geometry.inner;
  const int64_t largest = greater(geometry.in_pixels() * geometry.inner, results);
  require(largest <= limits.elements, "cuDNN takes fewer than 2^31 elements in one image");
  double taps = 1;
  for (const Axis& axis : geometry.axes) taps *= double(axis.window);
  if (taps <= double(limits.short_window_taps)) return limits.elements / largest;
  require(results <= limits.long_window_results,
          "cuDNN may be wrong for more than 2^23 results of long windows in one image");
  return lesser(limits.elements / largest, limits.long_window_results / results);
}

}  // namespace

void make_handle(const Api& api, int device) { const BorrowedHandle handle(api, device); }

void run(const Api& api, int device, void* stream, const Call& call, Limits limits) {
  const Geometry geometry = without_idle_depth(call.geometry);
  require_expressible(call);
  if (geometry.out_elements() == 0) return;
  const int64_t max_outer = most_outer_in_a_call(geometry, limits);

  // Channels first, any number of planes that divides them all can stand for the channels.
  int64_t planes = geometry.inner > 1 ? 1 : lesser(kMaxPlanes, max_outer);
  while (geometry.outer % planes != 0) --planes;
  const Shape shape(geometry, planes);
  const int64_t images = geometry.outer / planes;
  int64_t max_batch = lesser(limits.batch, max_outer / planes);
  if (max_batch > kAlignment) max_batch -= max_batch % kAlignment;  // as aligned as the first part

  const Descriptor windows = describe_windows(api, call.mode, shape);
  const BorrowedHandle handle(api, device);
  JAXPOOL_CALL(cudnnSetStream, handle.get(), stream);
  const double doubles[] = {call.scale, 0};
  const float floats[] = {float(call.scale), 0};
  const bool is_double = call.dtype == DType::kF64;
  const void* alpha = is_double ? static_cast<const void*>(doubles) : floats;
  const void* beta = is_double ? static_cast<const void*>(doubles + 1) : floats + 1;

  for (int64_t first = 0; first < images; first += max_batch) {
    const int64_t batch = lesser(max_batch, images - first);
    const Numbers y_sizes = shape.sizes(batch, &Axis::out);
    const Descriptor x = describe_tensor(api, call.dtype, shape, shape.sizes(batch, &Axis::size));
    const Descriptor y = describe_tensor(api, call.dtype, shape, y_sizes);
    Numbers advised{};
    JAXPOOL_CALL(cudnnGetPoolingNdForwardOutputDim, windows.get(), x.get(), shape.rank,
                 advised.data());
    require(advised == y_sizes, "cuDNN pads both ends alike, which gives another output size");

    const auto part = [&](const void* array, int64_t pixels) {
      const int64_t bytes = first * shape.channels * pixels * size_of(call.dtype);
      return const_cast<char*>(static_cast<const char*>(array)) + bytes;
    };
    const int64_t in = geometry.in_pixels(), out = geometry.out_pixels();
    if (call.dx) {
      JAXPOOL_CALL(cudnnPoolingBackward, handle.get(), windows.get(), alpha, y.get(),
                   part(call.y, out), y.get(), part(call.dy, out), x.get(), part(call.x, in), beta,
                   x.get(), part(call.dx, in));
    } else {
      JAXPOOL_CALL(cudnnPoolingForward, handle.get(), windows.get(), alpha, x.get(),
                   part(call.x, in), beta, y.get(), part(call.y, out));
    }
  }
}

}  // namespace jaxpool::cudnn
