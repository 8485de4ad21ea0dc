// The grid that both descriptors share. A patch is 4×4 cells, and neighbouring patches overlap,
// so each cell is computed once, into a map of which only the last few rows are kept.
#pragma once

#include <functional>
#include <numeric>

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

constexpr Index kCellsPerSide = 4;

struct PatchGrid {
  Index height, width;  // of the image
  Index step, cell;     // in pixels

  Index patches_along(Index size) const {
    return size < kCellsPerSide * cell ? 0 : (size - kCellsPerSide * cell) / step + 1;
  }
  Index n_patches() const { return patches_along(height) * patches_along(width); }
  // Pixels between neighbours in the map of cells.
  Index pitch() const { return std::gcd(step, cell); }
  Index cells_along(Index size) const {
    return ((patches_along(size) - 1) * step + (kCellsPerSide - 1) * cell) / pitch() + 1;
  }
};

// Where descriptors go: (patches, width), after descriptor · matrix + offset if there is a matrix.
// With `chosen`, only those `n_chosen` patches are described, which is fastest if they rise.
struct DescriptorSink {
  const float *matrix, *offset;
  Index width;
  float* out;
  const int64_t* chosen = nullptr;
  Index n_chosen = 0;
};

// Rows that are filled when they are first asked for. Any `count` in succession are held together,
// and each has room for two vectors beyond its length.
class RecentRows {
 public:
  RecentRows(Index count, Index length)
      : stride_(round_up(length, 16) + 32), values_(count * stride_), held_(count, -1) {}

  template <class Fill>
  const float* get(Index row, Fill&& fill) {
    const Index slot = row % Index(held_.size());
    float* values = &values_[slot * stride_];
    if (held_[slot] != row) fill(row, values);
    held_[slot] = row;
    return values;
  }

 private:
  Index stride_;
  Buffer<float> values_;
  std::vector<Index> held_;
};

// Writes a row of the map of cells: (columns, depth).
using CellRows = std::function<void(Index row, float* cells)>;
// Changes `count` contiguous descriptors in place. It may go on to a whole number of vectors.
using Normaliser = std::function<void(float* descriptors, Index count)>;

// Descriptors in reading order, each with index = value + depth·(cell x + 4·cell y).
void gather_patches(const CellRows& cell_rows, Index depth, const PatchGrid& grid,
                    const Normaliser& normalise, const DescriptorSink& sink);

}  // namespace fisherkit::FISHERKIT_LEVEL
