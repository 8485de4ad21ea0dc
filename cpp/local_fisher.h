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

// With p a posterior and u = (x − mean) / standard deviation, a descriptor's gradient for one
// Gaussian is p / √weight · (u, (u² − 1) / √2). Writes the sum over Gaussians of gradient · block,
// for each of `descriptors` (n, D), to out (n, width).
//
// With `shared_root`, and g a Gaussian's gradient summed over all descriptors, each gradient is
// first divided by √(|g| + 0.3 · mean |g|), entry by entry: they then sum to about g's signed root.
void project_patches(const ProjectedMixture& mixture, const float* descriptors, Index n,
                     const Assignments& assignments, bool shared_root, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
