// Normalised Fisher vectors of overlapping windows, which share every patch and posterior.
#pragma once

#include "mixture.h"

namespace fisherkit::FISHERKIT_LEVEL {

// A grid of descriptors is cut into blocks of `stride` × `stride`. A window is `span` × `span`
// blocks, and there is one at every block where it fits.
struct WindowGrid {
  Index height, width;  // in descriptors
  Index stride, span;

  Index windows_along(Index size) const { return size / stride - span + 1; }
};

// A window's vector is its Fisher vector (2·K·D) after the signed root and at unit length, then the
// root of each Gaussian's share of the posteriors (K). `weights` (K) are the mixture's.
//
// Writes those of `descriptors` (height, width, D) to out (rows, columns, length). With
// `projection` (length + 1, out_depth), each vector x becomes x · projection[:-1] + projection[-1].
void window_vectors(const Mixture& mixture, const double* weights, float threshold,
                    const float* descriptors, const WindowGrid& grid, const float* projection,
                    Index out_depth, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
