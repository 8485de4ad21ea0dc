// Pooling a grid of features over square windows, and stacking the windows two by two.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// A stack at (i, j) holds the sums over the four windows of one size that meet at the top left
// corner of cell (i, j), in reading order. Windows are cut at the grid's edges.
struct Stacks {
  const int64_t *sizes, *rows, *columns;
  Index n_sizes, n_rows, n_columns;
};

// Writes the stacks of `features` (height, width, depth), each of unit length or else zero, to
// out (n_sizes, n_rows, n_columns, 4·depth). With `projection` (4·depth + 1, out_depth), each
// stack x becomes x · projection[:-1] + projection[-1].
void stack_windows(const float* features, Index height, Index width, Index depth,
                   const Stacks& stacks, const float* projection, Index out_depth, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
