// Grids of cells, each (rows, columns, length): reading between cells, and scoring them.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// A grid, and where to read it: at every pair of a place `down` and a place `across`, in cells.
// Between cells values are blended linearly; beyond the outermost they stay as they are.
struct GridReading {
  const float* values;
  Index rows, columns, length;
  const float *down, *across;
};

// out is (n_down, n_across, the sum of the lengths): the readings side by side.
void read_grids(const std::vector<GridReading>& grids, Index n_down, Index n_across, float* out);

// (inputs + 1, outputs): the weights, then the biases.
struct DenseLayer {
  const float* matrix;
  Index outputs;
};

// out (n_down, n_across) is the one output of `layers`, with ReLU between them, for each reading.
void score_grids(const std::vector<GridReading>& grids, Index n_down, Index n_across,
                 const std::vector<DenseLayer>& layers, float* out);

// With x a cell's `expected` values followed by its `found` ones, each (n, length):
// the component is the greatest of x · routing, and out (n) the squared length of x · whitening.
// routing is (2·length + 1, components) and whitening (components, 2·length + 1, length); their
// last rows are offsets. length and components are multiples of 16.
void component_distances(const float* expected, const float* found, Index n, Index length,
                         const float* routing, const float* whitening, Index components,
                         float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
