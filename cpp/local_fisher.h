// Projected Fisher vectors of single patches. A window's is the sum of those of its patches.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// Descriptor i has components[j] with values[j] for starts[i] ≤ j < starts[i + 1].
struct Assignments {
  const int64_t* starts;
  const int32_t* components;
  const float* values;
};

// weights (K), means and variances (K, D), and each Gaussian's block of the projection
// (K, 2·D, width): the rows for its mean, then those for its variance.
struct ProjectedMixture {
  const double *weights, *means, *variances;
  const float* blocks;
  Index n_components, n_features, width;
};

// With p a posterior and u = (x − mean) / standard deviation, writes the sum over Gaussians of
// p / √weight · (u, (u² − 1) / √2) · block, for each of `descriptors` (n, D), to out (n, width).
void project_patches(const ProjectedMixture& mixture, const float* descriptors, Index n,
                     const Assignments& assignments, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
