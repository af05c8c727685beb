// The arrays of a call, and a way to run it with some of them at odd addresses.
#pragma once

#include <functional>
#include <ranges>

#include "arrays.h"
#include "common/problem.h"
#include "common/regions.h"

namespace jaxpool::test {

// Calls visit(name, pointer, dtype, elements, is_output) for each. Some pointers are null.
void visit_arrays(auto& p, auto visit)
  requires std::is_convertible_v<decltype(p), Problem>
{
  const Geometry& g = p.geometry;
  visit("the source", p.source, p.dtype,
        p.writes_input_shape() ? g.out_elements() : g.in_elements(), false);
  visit("the result", p.result, p.dtype, p.result_elements(), true);
  visit("the offsets", p.offsets, p.offset_dtype, g.out_elements(), p.algebra().finds_offsets());
}

void visit_arrays(auto& p, auto visit)
  requires std::is_convertible_v<decltype(p), RegionProblem>
{
  visit("y", p.y, p.dtype, p.y_elements(), !p.is_backward());
  visit("the indices", p.indices, DType::kI32, p.y_elements(), algebra(p.op).finds_offsets());
  for (auto& level : p.levels | std::views::take(p.level_count) | std::views::reverse) {
    visit("x", level.data, p.dtype, p.batch * p.images * p.planes * level.pixels() * p.inner,
          p.is_backward());
  }
  const int64_t boxes = p.batch * p.boxes;
  visit("the shapes", p.shapes, p.is_sampled() && p.dtype == DType::kF64 ? p.dtype : DType::kF32,
        boxes * (p.is_sampled() ? 4 : 2 * (p.out[0] + p.out[1])), false);
  visit("the maps", p.maps, DType::kI32, boxes, false);
}

// XLA may pass a slice of an array, which starts at any element. This backend runs another on
// copies, which start skew_of(i, dtype) elements past a whole vector for the call's array i.
template <class Call>
std::function<void(const Call&)> skewed(std::function<void(const Call&)> backend,
                                        std::function<int(int, DType)> skew_of) {
  return [=](const Call& call) {
    Call moved = call;
    std::vector<Array> copies;
    visit_arrays(moved, [&]<class T>(const char*, T*& pointer, DType dtype, int64_t size, bool) {
      const int skew = skew_of(int(copies.size()), dtype);
      const Array& copy = copies.emplace_back(dtype, pointer ? size : 0, skew);
      if (!pointer) return;
      pointer = static_cast<T*>(std::memcpy(copy.data(), pointer, size * size_of(dtype)));
    });
    backend(moved);
    auto copy = copies.begin();
    visit_arrays(call,
                 [&](const char*, const void* pointer, DType dtype, int64_t size, bool is_output) {
                   if (pointer && is_output) {
                     std::memcpy(const_cast<void*>(pointer), copy->data(), size * size_of(dtype));
                   }
                   ++copy;
                 });
  };
}

}  // namespace jaxpool::test
