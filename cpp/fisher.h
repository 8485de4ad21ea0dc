// From a mixture's statistics to a normalised Fisher vector.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// weights and counts (K), and moments and out (2, K, D). Without counts the gradients are zeros.
void fisher_gradients(const double* weights, const float* counts, const float* moments,
                      Index n_components, Index n_features, float* out);

// The signed square root of vector (n_blocks, length), at unit length; zeros stay zeros. Each block
// is then divided by √(its squared length + softening / n_blocks), and the whole is again brought
// to unit length, which changes nothing if there is one block.
void root_and_normalise(const float* vector, Index n_blocks, Index length, double softening,
                        float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
