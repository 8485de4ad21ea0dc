#include "mixture.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {

Mixture::Mixture(const double* weights, const double* means, const double* variances,
                 Index n_components, Index n_features)
    : n_components(n_components),
      n_features(n_features),
      padded_features(round_up(n_features, kLanes)),
      gaussians(n_components * 2 * padded_features),
      log_peaks(n_components) {
  for (Index k = 0; k < n_components; ++k) {
    double log_peak = std::log(weights[k]);
    float* gaussian = &gaussians[k * 2 * padded_features];
    for (Index d = 0; d < n_features; ++d) {
      const double variance = variances[k * n_features + d];
      gaussian[d] = means[k * n_features + d];
      gaussian[padded_features + d] = 1 / std::sqrt(variance);
      log_peak -= std::log(2 * M_PI * variance) / 2;
    }
    log_peaks[k] = log_peak;
  }
  ranking = {weights,      log_peaks.data(), gaussians.data(),
             n_components, n_features,       padded_features};
}

}  // namespace fisherkit::FISHERKIT_LEVEL
