// The Python side of planning, shared by the CPU and CUDA modules: a call described in plain
// values.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <any>
#include <list>
#include <string>
#include <tuple>
#include <vector>

#include "common/call.h"

namespace jaxpool {

// The dtype's name in NumPy and the shape of each operand, or of each result.
using ArrayTypes = std::vector<std::pair<std::string, std::vector<int64_t>>>;

// One line that names the kernels, and the bytes of scratch that they need.
using PlanSummary = std::pair<std::string, int64_t>;

inline std::vector<Buffer> buffers_of(const ArrayTypes& types) {
  std::vector<Buffer> buffers;
  for (const auto& [name, shape] : types) buffers.push_back({dtype_named(name), shape, nullptr});
  return buffers;
}

// Fills attributes from a dict, and owns the arrays that they point to.
class AttributeReader {
 public:
  template <class T>
  void read(nanobind::handle value, T& attribute) {
    attribute = nanobind::cast<T>(value);
  }
  template <class T>
  void read(nanobind::handle value, std::span<const T>& attribute) {
    attribute =
        arrays_.emplace_back().emplace<std::vector<T>>(nanobind::cast<std::vector<T>>(value));
  }

 private:
  std::list<std::any> arrays_;
};

// Checks the call as its handler would, and returns summarize(problem). The problem's pointers are
// null. A module's `plan` is this function, with the families that the module runs.
template <class Family, class... OtherFamilies, class Summarize>
PlanSummary plan_call(const std::string& target, const ArrayTypes& operands,
                      const ArrayTypes& results, const nanobind::dict& values,
                      Summarize summarize) {
  for (const auto& row : Family::kOperations) {
    if (row.target != target) continue;
    typename Family::Attributes attributes{};
    AttributeReader reader;
    const auto read = [&](auto attribute) {
      const nanobind::str name(attribute.name.data(), attribute.name.size());
      if (!attribute.is_optional || values.contains(name))
        reader.read(values[name], attributes.*attribute.member);
    };
    std::apply([&](auto... each) { (read(each), ...); }, Family::kAttributes);
    return summarize(
        Family::describe(row.op, attributes, buffers_of(operands), buffers_of(results)));
  }
  if constexpr (sizeof...(OtherFamilies) > 0) {
    return plan_call<OtherFamilies...>(target, operands, results, values, summarize);
  }
  throw std::invalid_argument("jaxpool: there is no target named '" + target + "'");
}

}  // namespace jaxpool
