// The grid that both descriptors share. A patch is 4×4 cells, and neighbouring patches overlap,
// so each cell is computed once, into a map from which patches are gathered.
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
struct DescriptorSink {
  const float *matrix, *offset;
  Index width;
  float* out;
};

// Changes `count` contiguous descriptors in place.
using Normaliser = std::function<void(float* descriptors, Index count)>;

// Room for a map of cells, (rows, columns, depth), that this thread's next call reuses.
float* cell_map(const PatchGrid& grid, Index depth);

// Descriptors in reading order, each with index = value + depth·(cell x + 4·cell y).
void gather_patches(const float* cells, Index depth, const PatchGrid& grid,
                    const Normaliser& normalise, const DescriptorSink& sink);

}  // namespace fisherkit::FISHERKIT_LEVEL
