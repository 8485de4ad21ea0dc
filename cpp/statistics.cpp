// What EM and Fisher vectors need from the posteriors.
#include "posteriors.h"

namespace fisherkit::FISHERKIT_LEVEL {

double accumulate_statistics(const Mixture& mixture, const float* descriptors, Index n,
                             const float* weights, const int32_t* regions, Index n_regions,
                             float threshold, float* counts, float* moments) {
  const Index n_components = mixture.n_components, n_features = mixture.n_features;
  const Index padded = mixture.padded_features;
  // (regions, K, 2, padded): a Gaussian's two moments share cache lines while they are summed.
  Buffer<float> sums(n_regions * n_components * 2 * padded);
  std::fill_n(counts, n_regions * n_components, 0.0f);
  double log_likelihood = 0;

  with_posteriors(mixture, threshold, [&](auto&& posteriors) {
    posteriors.for_each(descriptors, n, [&](Index i) {
      const Index length = posteriors.length(), size = posteriors.size();
      const Index region = regions ? regions[i] * n_components : 0;
      const float weight = weights ? weights[i] : 1;
      float* const region_sums = &sums[region * 2 * length];
      log_likelihood += weight * posteriors.log_likelihood();
      for (Index j = 0; j < size; ++j) {
        const Index k = posteriors.component(j);
        const float p = weight * posteriors.posterior(j);
        const float* residual = posteriors.residual(j);
        float *first = region_sums + k * 2 * length, *second = first + length;
        counts[region + k] += p;
#pragma GCC unroll 12
        for (Index d = 0; d < length; d += kLanes) {
          const Floats u = load(residual + d), weighted = p * u;
          store(first + d, load(first + d) + weighted);
          store(second + d, load(second + d) + weighted * u);
        }
      }
    });
  });

  for (Index region = 0; region < n_regions; ++region) {
    for (Index order = 0; order < 2; ++order) {
      for (Index k = 0; k < n_components; ++k, moments += n_features) {
        std::copy_n(&sums[((region * n_components + k) * 2 + order) * padded], n_features, moments);
      }
    }
  }
  return log_likelihood;
}

SparsePosteriors sparse_posteriors(const Mixture& mixture, const float* descriptors, Index n,
                                   float threshold) {
  SparsePosteriors result;
  result.starts.push_back(0);
  Posteriors<0> posteriors(mixture, threshold);
  posteriors.for_each(descriptors, n, [&](Index) {
    for (Index j = 0; j < posteriors.size(); ++j) {
      result.components.push_back(posteriors.component(j));
      result.values.push_back(posteriors.posterior(j));
    }
    result.starts.push_back(result.values.size());
  });
  return result;
}

}  // namespace fisherkit::FISHERKIT_LEVEL
