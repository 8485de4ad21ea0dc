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
    const Index length = posteriors.length();
    const float* const gaussians = mixture.gaussians.data();
    float* const all_sums = sums.data();
    for (Index first = 0; first < n; first += Ranker::kBlock) {
      const Index count = std::min(Ranker::kBlock, n - first);
      posteriors.compute(descriptors + first * n_features, count);
      for (Index row = 0; row < count; ++row) {
        log_likelihood += (weights ? weights[first + row] : 1) * posteriors.log_likelihood(row);
      }
      for (Index j = 0, size = posteriors.size(); j < size; ++j) {
        const Candidate at = posteriors.candidate(j);
        const Index i = first + at.row();
        const Index slot = (regions ? regions[i] * n_components : 0) + at.component();
        const float p = (weights ? weights[i] : 1) * posteriors.posterior(j);
        const float* x = posteriors.descriptor(at.row());
        const float* gaussian = gaussians + at.component() * 2 * length;
        float* sum = all_sums + slot * 2 * length;
        counts[slot] += p;
#pragma GCC unroll 12
        for (Index d = 0; d < length; d += kLanes) {
          const Floats u = (load(x + d) - load(gaussian + d)) * load(gaussian + length + d);
          store(sum + d, load(sum + d) + p * u);
          store(sum + length + d, load(sum + length + d) + p * u * u);
        }
      }
    }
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
  result.starts.resize(n + 1);
  Posteriors<0> posteriors(mixture, threshold);
  for (Index first = 0; first < n; first += Ranker::kBlock) {
    const Index count = std::min(Ranker::kBlock, n - first);
    posteriors.compute(descriptors + first * mixture.n_features, count);
    for (Index j = 0; j < posteriors.size(); ++j) {
      result.components.push_back(posteriors.candidate(j).component());
      result.values.push_back(posteriors.posterior(j));
      result.starts[first + posteriors.candidate(j).row() + 1] = result.values.size();
    }
  }
  return result;
}

}  // namespace fisherkit::FISHERKIT_LEVEL
