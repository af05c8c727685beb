// Blocks that each take a tile of planes of pixels.
#pragma once

#include "cuda/kernels/shared.h"
#include "cuda/kernels/windows.h"

namespace jaxpool::gpu {

struct Tile {
  int plane, row, column, pack;
};

// Blocks in the order [planes, rows, columns, packs].
struct Tiling {
  Tiling(TileSize size, int64_t rows, int64_t columns, int64_t packs)
      : size(size),
        down(ceil_div(rows, size.rows)),
        across(ceil_div(columns, size.columns)),
        deep(ceil_div(packs, size.packs)),
        packs(size.packs) {}

  int64_t blocks(int64_t planes) const {
    return ceil_div(planes, size.planes) * down.value * across.value * deep.value;
  }

  JAXPOOL_DEVICE Tile tile(int block) const {
    const int pack = deep.pop(block) * size.packs, column = across.pop(block) * size.columns;
    const int row = down.pop(block) * size.rows;
    return {block * size.planes, row, column, pack};
  }

  // Shares [rows, columns, this tile's packs] among the block's threads, then waits for them all.
  template <class Block, class Visit>
  JAXPOOL_DEVICE void for_each(const Block& block, int rows, const Divider<int>& columns,
                               Visit visit) const {
    each_item(block, rows * columns.value * size.packs, [&](int row) {
      const int pack = packs.pop(row), column = columns.pop(row);
      visit(row, column, pack);
    });
  }

  TileSize size;
  Divider<int> down, across, deep, packs;
};

}  // namespace jaxpool::gpu
