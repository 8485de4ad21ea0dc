// The layers of a network over grids of cells, and their gradients.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// Depths that a layer gives are multiples of this, and so fill whole vectors everywhere.
constexpr Index kDepthStep = 16;

// The shape of an array of `count` grids.
struct Grids {
  Index count, height, width, depth;

  Index n_cells() const { return count * height * width; }
};

// A filter of side × side cells, at every place of `in` where it fits. Its weights are
// (side · side · in.depth + 1, out_depth), and the last row is the bias.
struct Convolution {
  Grids in;
  Index side, out_depth;

  Grids out() const { return {in.count, in.height - side + 1, in.width - side + 1, out_depth}; }
  Index n_taps() const { return side * side * in.depth; }
};

// With `add`, `out` holds another term already. With `rectify`, negative sums become 0.
void convolve(const Convolution& layer, const float* in, const float* weights, bool add,
              bool rectify, float* out);

// The gradient by the weights, from `delta`, that by the layer's sums.
void weight_gradient(const Convolution& layer, const float* in, const float* delta, float* out);

// The gradient by the sums that were rectified to give `in`, whose depth is a multiple of the step.
void input_gradient(const Convolution& layer, const float* in, const float* weights,
                    const float* delta, float* out);

// Bilinear enlargement to cells half as wide. `fine` is centred on `coarse`, and lies between the
// centres of its outermost cells.
void enlarge(const Grids& coarse, const Grids& fine, const float* in, float* out);

// The gradient by the input of `enlarge`, from `delta`, that by its output.
void enlargement_gradient(const Grids& coarse, const Grids& fine, const float* delta, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
