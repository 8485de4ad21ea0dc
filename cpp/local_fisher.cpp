#include "local_fisher.h"

#include <numeric>

#include "product.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr Index kBatch = 32;

struct Member {
  Index patch;
  float posterior;
};

// Gaussian k has members[j] for starts[k] ≤ j < starts[k + 1].
struct Membership {
  std::vector<Index> starts;
  std::vector<Member> members;
};

Membership group_by_component(const Assignments& assignments, Index n, Index n_components) {
  const Index total = assignments.starts[n];
  Membership groups{std::vector<Index>(n_components + 1), std::vector<Member>(total)};
  for (Index j = 0; j < total; ++j) ++groups.starts[assignments.components[j] + 1];
  std::partial_sum(groups.starts.begin(), groups.starts.end(), groups.starts.begin());
  std::vector<Index> next = groups.starts;
  for (Index i = 0; i < n; ++i) {
    for (Index j = assignments.starts[i]; j < assignments.starts[i + 1]; ++j) {
      groups.members[next[assignments.components[j]]++] = {i, assignments.values[j]};
    }
  }
  return groups;
}

}  // namespace

// The blocks are too large for the cache, so each is read once, for all of its patches.
void project_patches(const ProjectedMixture& mixture, const float* descriptors, Index n,
                     const Assignments& assignments, float* out) {
  const Index n_features = mixture.n_features, depth = 2 * n_features, width = mixture.width;
  const Membership groups = group_by_component(assignments, n, mixture.n_components);
  Buffer<float> mean(n_features), inverse_deviation(n_features);
  Buffer<float> gradients(kBatch * depth), projected(kBatch * width);
  std::fill_n(out, n * width, 0.0f);

  for (Index k = 0; k < mixture.n_components; ++k) {
    const float scale = 1 / std::sqrt(mixture.weights[k]);
    for (Index d = 0; d < n_features; ++d) {
      mean[d] = mixture.means[k * n_features + d];
      inverse_deviation[d] = 1 / std::sqrt(mixture.variances[k * n_features + d]);
    }
    for (Index first = groups.starts[k]; first < groups.starts[k + 1]; first += kBatch) {
      const Index count = std::min(kBatch, groups.starts[k + 1] - first);
      const Member* members = &groups.members[first];
      for (Index row = 0; row < count; ++row) {
        const float* x = descriptors + members[row].patch * n_features;
        const float for_mean = members[row].posterior * scale, for_variance = for_mean * M_SQRT1_2;
        float* gradient = &gradients[row * depth];
        for (Index d = 0; d < n_features; ++d) {
          const float u = (x[d] - mean[d]) * inverse_deviation[d];
          gradient[d] = for_mean * u;
          gradient[n_features + d] = for_variance * (u * u - 1);
        }
      }
      multiply(gradients.data(), mixture.blocks + k * depth * width, nullptr, count, depth, width,
               projected.data());
      for (Index row = 0; row < count; ++row) {
        float* total = out + members[row].patch * width;
        for (Index column = 0; column < width; ++column) {
          total[column] += projected[row * width + column];
        }
      }
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
