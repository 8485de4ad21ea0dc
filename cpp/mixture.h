// A diagonal Gaussian mixture, laid out for the kernels, and what they compute from it.
#pragma once

#include "ranking_table.h"

namespace fisherkit::FISHERKIT_LEVEL {

struct Mixture {
  // weights (K), means and variances (K, D).
  Mixture(const double* weights, const double* means, const double* variances, Index n_components,
          Index n_features);

  Index n_components, n_features, padded_features;
  Buffer<float> gaussians;  // (K, 2, padded_features): means, then 1 / standard deviations
  Buffer<float> log_peaks;  // log of weight × density at the mean
  RankingTable ranking;
};

// In what follows a Gaussian is dropped when its posterior is under `threshold` times the best
// one's, and the rest sum to one. A threshold of 1 keeps the best alone: hard assignment.

// With u = (x − mean) / standard deviation and p the posterior times the descriptor's weight,
// writes Σp to counts (regions, K), and Σp·u and Σp·u² to moments (regions, 2, K, D).
// `weights` (n) and `regions` (n) may be null. Returns the weighted sum of log-likelihoods.
double accumulate_statistics(const Mixture& mixture, const float* descriptors, Index n,
                             const float* weights, const int32_t* regions, Index n_regions,
                             float threshold, float* counts, float* moments);

// Descriptor i has components[j] with values[j] for starts[i] ≤ j < starts[i + 1].
struct SparsePosteriors {
  std::vector<int64_t> starts;
  std::vector<int32_t> components;
  std::vector<float> values;
};

SparsePosteriors sparse_posteriors(const Mixture& mixture, const float* descriptors, Index n,
                                   float threshold);

}  // namespace fisherkit::FISHERKIT_LEVEL
