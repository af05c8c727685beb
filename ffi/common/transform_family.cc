#include "common/transform_family.h"

#include <algorithm>

namespace jaxpool {
namespace {

using Buffers = std::span<const Buffer>;
using CallAttributes = TransformFamily::Attributes;

constexpr DTypeSet kByteDTypes{DType::kI8, DType::kU8};
constexpr DTypeSet kPrologueDTypes{DType::kF32, DType::kBF16, DType::kF16};

// One of the call's two arrays, and what happens to it.
struct End {
  const Buffer& buffer;
  Transform transform{buffer.dtype};
};

// Returns the dtype of the sum. `primals` are those of a gradient.
DType read_map(End& x, End& y, const CallAttributes& attributes, Buffers primals) {
  require_within("map", attributes.map, 0, int(Map::kCount) - 1);
  const Map map = attributes.map ? Map{attributes.map} : Map::kPower;
  require(map != Map::kPower || (attributes.p > 0 && attributes.p <= kMaxPower),
          "p must be above 0 and at most 6");
  const DType dtype = x.buffer.dtype;
  require(is_float(dtype) ? size_of(dtype) <= 4 : kByteDTypes.contains(dtype) && primals.empty(),
          "a norm's values must be floats of at most 32 bits, or bytes going forward");
  require(y.buffer.dtype == DType::kF32, "norms and their cotangents must be float32");
  for (End* end : {&x, &y}) {
    end->transform.map = map, end->transform.p = attributes.p;
    if (primals.empty()) continue;
    const Buffer& primal = primals[end == &y];
    require(
        primal.dtype == end->buffer.dtype && std::ranges::equal(primal.shape, end->buffer.shape),
        "a cotangent must have the dtype and the shape of its value");
    end->transform.primal = primal.data;
  }
  return DType::kF64;
}

void read_prologue(End& x, const CallAttributes& attributes, const Buffer& terms) {
  Prologue& prologue = x.transform.prologue;
  require_within("the number of steps", std::ssize(attributes.steps), 1, Prologue::kMaxSteps);
  for (const int64_t step : attributes.steps) {
    require_within("a step", step, 0, int64_t(Step::kRoundToFloat16));
    prologue.steps[prologue.step_count++] = Step(step);
  }
  const std::span<const int64_t> full = x.buffer.shape;
  require(terms.dtype == DType::kF32 && terms.shape.size() == full.size() + 1 &&
              terms.shape[0] == prologue.step_count,
          "there must be a float32 term of the source's rank for each step");
  prologue.term_size = 1;
  const auto varies = [&](int64_t first, int64_t count) {
    const auto sizes = terms.shape.subspan(1 + first, count);
    if (std::ranges::count(sizes, 1) == count) return false;
    require(std::ranges::equal(sizes, full.subspan(first, count)),
            "terms must span the pooled axes, the channels and the last axes of the batch whole "
            "or not at all");
    for (const int64_t size : sizes) prologue.term_size *= size;
    return true;
  };
  const int64_t first = attributes.first_axis, stop = first + attributes.pooled_axes();
  int64_t repeated = 0;
  while (repeated < first && terms.shape[1 + repeated] == 1) ++repeated;
  if (varies(repeated, first - repeated)) prologue.term_images = prologue.term_size;
  prologue.varies_by_pixel = varies(first, stop - first);
  prologue.varies_by_channel = varies(stop, std::ssize(full) - stop);
  x.transform.terms = terms.data;
}

// Whether a load can convert with no steps, which it does exactly.
bool widens(DType from, DType to) {
  if (kByteDTypes.contains(from)) return to == DType::kF32 || to == DType::kI32;
  return is_float(from) && size_of(from) < 4 && to == DType::kF32;
}

// Reads how the mask broadcasts against `x`, and holds the entries of `y` against that.
void read_entries(End& x, End& y, const Problem& problem, const CallAttributes& attributes,
                  Buffers entries) {
  const std::span<const int64_t> mask = entries[0].shape, full = x.buffer.shape;
  require(entries[0].dtype == DType::kU8 && mask.size() == full.size(),
          "the mask must be uint8, and of the input's rank");
  const int64_t first = attributes.first_axis, stop = first + attributes.pooled_axes();
  int64_t shared_from = 0;
  while (shared_from < first && mask[shared_from] == full[shared_from]) ++shared_from;
  const bool has_channels = std::ranges::equal(mask.subspan(stop), full.subspan(stop));
  const auto attach = [&](End& end, Entries kind, const Buffer& buffer) {
    bool fits = buffer.shape.size() == full.size();
    for (int64_t dim = 0; fits && dim < std::ssize(full); ++dim) {
      const bool is_shared = dim < first ? dim >= shared_from : dim >= stop && !has_channels;
      fits = buffer.shape[dim] == (is_shared ? 1 : end.buffer.shape[dim]);
      if (is_shared && dim < first) end.transform.images_per_entry *= full[dim];
    }
    end.transform.entries = kind, end.transform.entry_data = buffer.data;
    end.transform.has_entry_per_channel = has_channels;
    return fits;
  };
  require(attach(x, Entries::kMask, entries[0]), "the mask may broadcast only along the channels");

  const bool finds_offsets = problem.algebra().finds_offsets();
  const bool may_divide = problem.algebra().sums() && is_float(problem.dtype) &&
                          y.transform.map == Map::kNone && problem.activation == Activation::kNone;
  require_within("the number of operands after the mask", std::ssize(entries) - 1, finds_offsets,
                 finds_offsets || may_divide);
  if (entries.size() < 2) return;
  const DType wanted = finds_offsets                  ? problem.offset_dtype
                       : problem.dtype == DType::kF64 ? DType::kF64
                                                      : DType::kF32;
  require(entries[1].dtype == wanted &&
              attach(y, finds_offsets ? Entries::kFirstValid : Entries::kDivisors, entries[1]),
          "offsets or divisors must have the type of such, and the shape of the pooled mask");
}

// Adds the margins to the axes of the simplified problem. `given` are those before simplifying,
// which keeps every axis that has windows of its own, in order.
void add_margins(Problem& problem, Transform& x, const Geometry& given,
                 std::span<const int64_t> modes) {
  const auto has_windows = [](const Axis& axis) {
    return !axis.is_identity() && !axis.is_global();
  };
  int64_t elements = checked_product(greater(1, given.outer), greater(1, given.inner));
  int a = kMaxAxes;
  for (int i = 1; i <= std::ssize(modes); ++i) {
    const int64_t mode = modes.end()[-i];
    require_within("a padding mode", mode, 0, int64_t(PaddingMode::kEdge));
    int64_t size = given.axes[kMaxAxes - i].size;
    if (has_windows(given.axes[kMaxAxes - i])) {
      while (!has_windows(problem.geometry.axes[--a])) continue;
      Axis& axis = problem.geometry.axes[a];
      const Margins margins{PaddingMode{mode}, greater(axis.pad_low, 0), greater(axis.pad_high, 0)};
      if (margins.mode != PaddingMode::kConstant && margins.total() > 0) {
        require_within("the size of a padded axis", size, 1, kSizeLimit - 1 - margins.total());
        x.margins[a] = margins, size = axis.size += margins.total();
        axis.pad_low -= margins.low, axis.pad_high -= margins.high;
      }
    }
    elements = checked_product(elements, greater(1, size));
  }
  checked_product(elements, sizeof(double));
}

}  // namespace

Problem TransformFamily::describe(Op op, const Attributes& attributes, Buffers operands,
                                  Buffers results) {
  const WindowOperation& row = operation(op);
  const bool is_backward = row.direction == Direction::kBackward;
  const bool has_map = attributes.map != 0 || attributes.p != 0,
             has_steps = !attributes.steps.empty();
  const bool is_forward_pool =
      !is_backward && row.algebra.merge != Merge::kMove && !operands.empty() && !results.empty();
  const bool casts = is_forward_pool && widens(operands[0].dtype, results[0].dtype);
  const bool is_short = is_forward_pool && row.algebra.compares_only() &&
                        kShortIntegerDTypes.contains(results[0].dtype) &&
                        operands[0].dtype == results[0].dtype && attributes.activation == 0;
  const bool has_attributes = has_map || has_steps || !attributes.modes.empty();
  const int64_t own = row.operands.size(), primals = has_map && is_backward ? 2 : 0;
  if (!has_attributes && !casts && !is_short &&
      (std::ssize(operands) <= own || row.algebra.merge == Merge::kMove)) {
    return jaxpool::describe(op, attributes, operands, results);
  }
  require(row.algebra.merge != Merge::kMove, "it takes no padding modes, no steps and no p");
  require(!has_map || (row.algebra.sums() && attributes.activation == 0),
          "p is for a sum with no activation");
  require(!has_steps || !(is_backward || has_map), "steps are for a forward pool with no p");
  const int64_t needed = own + primals + has_steps;
  require_within("the number of operands", std::ssize(operands), needed, needed + 2);
  const int64_t result_count = row.results.size();
  require_within("the number of results", std::ssize(results), result_count, result_count);

  // What is left for the reduction is a plain call.
  End source{operands[0]}, result{results[0]};
  End &x = is_backward ? result : source, &y = is_backward ? source : result;
  Buffer in[] = {operands[0], operands[own - 1]}, out[] = {results[0], results.back()};
  if (has_map) {
    in[0].dtype = out[0].dtype = read_map(x, y, attributes, operands.subspan(own, primals));
  } else if (has_steps) {
    require((kPrologueDTypes | kByteDTypes).contains(in[0].dtype) &&
                kPrologueDTypes.contains(out[0].dtype),
            "steps take bytes or floats of 16 or 32 bits, and give such floats");
    in[0].dtype = out[0].dtype;
  } else if (casts) {
    in[0].dtype = out[0].dtype;
  } else if (is_short) {
    in[0].dtype = out[0].dtype = DType::kI32;  // the table has the dtypes that all backends take
  }
  Problem problem = check_layout(op, attributes, Buffers(in, own), Buffers(out, result_count));
  if (is_short) problem.dtype = results[0].dtype;
  if (has_steps) read_prologue(x, attributes, operands.back());
  const Buffers entries = operands.subspan(own + primals, std::ssize(operands) - needed);
  if (!entries.empty()) {
    read_entries(x, y, problem, attributes, entries);
  }

  const Geometry given = problem.geometry;
  const bool shares_channels =
      x.transform.entries == Entries::kMask && !x.transform.has_entry_per_channel;
  problem.geometry =
      simplify(given, has_steps || x.transform.images_per_entry > 1, has_steps || shares_channels);
  require(attributes.modes.empty() || std::ssize(attributes.modes) == attributes.pooled_axes(),
          "there must be a mode for each pooled axis");
  add_margins(problem, x.transform, given, attributes.modes);
  check_dtypes(problem);  // offsets count the margins too

  // What a store divides or adds to must not have been rounded, and nor must divided cotangents.
  const bool folds = is_backward && x.transform.has_margins();
  if ((folds || y.transform.entries == Entries::kDivisors) && size_of(problem.dtype) < 4) {
    problem.dtype = DType::kF32;
  }
  if (const Transform none{problem.dtype}; source.transform != none)
    problem.load = source.transform;
  if (const Transform none{problem.dtype}; result.transform != none)
    problem.store = result.transform;
  return problem;
}

}  // namespace jaxpool
