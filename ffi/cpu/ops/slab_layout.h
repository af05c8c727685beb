// Which pixel of the input each pixel of a slab is a copy of. Positions count pixels.
#pragma once

#include <vector>

#include "cpu/plan/staged_plan.h"

namespace jaxpool::cpu {

class SlabLayout {
 public:
  // Rows of pixels that lie in the same order in the slab and in the input.
  struct Block {
    int64_t image;              // of the slab's
    int64_t sources[kMaxAxes];  // where it begins in the input
    int64_t in_slab, in_array;
    int64_t rows, pixels;
    int64_t slab_pitch, array_pitch;
    bool is_padding;
  };

  SlabLayout(const StagedProblem& problem, const StagedPlan& plan, const Slab& slab)
      : problem_(problem), images_(slab.images), banded_(plan.banded_axis) {
    for (int a = 0; a < kMaxAxes; ++a) {
      ranges_[a] = a == banded_ ? slab.elements : Run{0, plan.whole.geometry.axes[a].size};
    }
  }

  int64_t pixels() const {
    return images_.count * ranges_[0].count * ranges_[1].count * ranges_[2].count;
  }

  // Where the elements that `block` copies lie in this slab.
  int64_t position_of(const Block& block) const {
    int64_t position = block.image;
    for (int a = 0; a < kMaxAxes; ++a) {
      position =
          position * ranges_[a].count + block.sources[a] + problem_.margin(a) - ranges_[a].first;
    }
    return position;
  }

  // Along the banded axis, it visits only `elements`, and of them those that copy one of `sources`.
  template <class Visit>
  void for_each_block(Run elements, Run sources, Visit visit) const {
    std::vector<Stretch> stretches[kMaxAxes];
    for (int a = 0; a < kMaxAxes; ++a) {
      stretches[a] =
          a == banded_ ? stretches_of(a, elements, sources) : stretches_of(a, ranges_[a], kAll);
    }
    for (int64_t image = 0; image < images_.count; ++image) {
      for (const Stretch& planes : stretches[0]) {
        for (int64_t plane = 0; plane < planes.count; ++plane) {
          const Stretch one{planes.position + plane, planes.source + plane, 1, planes.is_padding};
          for (const Stretch& rows : stretches[1]) {
            for (const Stretch& columns : stretches[2])
              visit(block_of(image, {one, rows, columns}));
          }
        }
      }
    }
  }

  template <class Visit>
  void for_each_block(Run elements, Visit visit) const {
    for_each_block(elements, kAll, visit);
  }

 private:
  static constexpr Run kAll{0, kSizeLimit};

  // Neighbouring positions of a padded axis that copy neighbouring elements.
  struct Stretch {
    int64_t position, source, count;
    bool is_padding;
  };

  std::vector<Stretch> stretches_of(int a, Run positions, Run sources) const {
    std::vector<Stretch> stretches;
    const int64_t low = problem_.margin(a), high = low + problem_.plain.geometry.axes[a].size;
    const int64_t stop = positions.first + positions.count;
    for (int64_t at = positions.first, count; at < stop; at += count) {
      const bool is_padding = at < low || at >= high;
      const int64_t source = problem_.source(a, at);
      count = is_padding ? 1 : lesser(stop, high) - at;
      if (source < sources.first || source >= sources.first + sources.count) continue;
      Stretch* last = stretches.empty() ? nullptr : &stretches.back();
      if (is_padding && last && last->is_padding && last->position + last->count == at &&
          last->source + last->count == source) {
        ++last->count;
      } else {
        stretches.push_back({at, source, count, is_padding});
      }
    }
    return stretches;
  }

  Block block_of(int64_t image, const Stretch (&along)[kMaxAxes]) const {
    const auto& axes = problem_.plain.geometry.axes;
    Block block{image,
                {},
                image,
                images_.first + image,
                along[1].count,
                along[2].count,
                ranges_[2].count,
                axes[2].size,
                false};
    for (int a = 0; a < kMaxAxes; ++a) {
      block.sources[a] = along[a].source;
      block.in_slab = block.in_slab * ranges_[a].count + along[a].position - ranges_[a].first;
      block.in_array = block.in_array * axes[a].size + along[a].source;
      block.is_padding |= along[a].is_padding;
    }
    if (block.pixels == block.slab_pitch && block.pixels == block.array_pitch) {
      block.pixels *= std::exchange(block.rows, 1);
    }
    return block;
  }

  const StagedProblem& problem_;
  Run images_, ranges_[kMaxAxes];
  int banded_;
};

}  // namespace jaxpool::cpu
