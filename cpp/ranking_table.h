// A mixture's log-densities as one product of 8-bit integers.
//
// A log-density is linear in two terms for each feature x: z = (x − centre)·gain, and
// q = z²·square_gain − square_centre. What all Gaussians share is kept apart, in float32:
//
//   log-density k = Σ shared·(z, z²) + offset_k + Σ weights_k·(z, q)
//
// The terms, and each Gaussian's weights, are scaled to a fixed length and rounded. Before that a
// fixed pseudo-random dither is added, and its effect is taken off the product. So rounding errors
// are uniform and independent whatever the data, and a product's error has a known variance.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

struct RankingTable {
  // Neither a term nor a weight is larger before it is dithered and rounded.
  static constexpr float kLargest = 126;

  struct Feature {
    float centre, gain, square_gain, square_centre;
    float shared[2];
    float term_dither[2];    // plus 128.5, so that truncation rounds it to an unsigned byte
    float weight_dither[2];  // of every Gaussian
  };

  // With sums begun at `start`, Σ weights·terms is about scale · (total + bias), and at most
  // `slack` more. Both are in units of the terms' step.
  struct Gaussian {
    uint32_t start;
    int32_t bias;
    float scale, offset, slack;
  };

  RankingTable() = default;
  // weights (K); log_peaks (K) and gaussians (K, 2, stride) as in `Mixture`.
  RankingTable(const double* weights, const float* log_peaks, const float* gaussians,
               Index n_components, Index n_features, Index stride);

  Index n_quads;     // a quad holds the terms of two features
  float longest;     // the length allowed to the terms of the even features, and of the odd ones
  float least_step;  // under it, the terms' own errors in float32 would count
  float rebate;  // off slack / scale, for each unit by which the terms' squared length falls short
  Buffer<Feature> features;
  Buffer<Gaussian> gaussians;
  Buffer<uint32_t> weights;  // (K, n_quads)

  // The feature that sets the Gaussians furthest apart, such as a patch's scale. It alone gives a
  // ceiling on a log-density: peak − u² / 2. The arrays (K) are padded to whole vectors.
  Index key;
  Buffer<float> peaks, key_means, key_inverse_deviations;
};

}  // namespace fisherkit::FISHERKIT_LEVEL
