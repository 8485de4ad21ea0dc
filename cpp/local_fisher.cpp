#include "local_fisher.h"

#include <numeric>

#include "product.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr Index kBatch = 32;
// An entry whose terms cancel would otherwise have a gain without bound.
constexpr float kRootFloor = 0.3f;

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

// The gradients of one Gaussian at a time.
class Gradients {
 public:
  Gradients(const ProjectedMixture& mixture, const float* descriptors)
      : mixture_(mixture),
        descriptors_(descriptors),
        n_features_(mixture.n_features),
        mean_(n_features_),
        inverse_deviation_(n_features_),
        gains_(2 * n_features_),
        one_(gains_.size()),
        total_(gains_.size()) {}

  void select(Index k) {
    const float scale = 1 / std::sqrt(mixture_.weights[k]);
    for (Index d = 0; d < n_features_; ++d) {
      mean_[d] = mixture_.means[k * n_features_ + d];
      inverse_deviation_[d] = 1 / std::sqrt(float(mixture_.variances[k * n_features_ + d]));
      gains_[d] = scale;
      gains_[n_features_ + d] = scale * float(M_SQRT1_2);
    }
  }

  void share_root(const Member* begin, const Member* end) {
    const Index depth = gains_.size();
    std::fill(total_.begin(), total_.end(), 0.0f);
    for (const Member* member = begin; member != end; ++member) {
      write(*member, one_.data());
      for (Index d = 0; d < depth; ++d) total_[d] += one_[d];
    }
    for (float& value : total_) value = std::abs(value);
    const float floor = kRootFloor * std::accumulate(total_.begin(), total_.end(), 0.0f) / depth;
    for (Index d = 0; d < depth; ++d) {
      gains_[d] = floor > 0 ? gains_[d] / std::sqrt(total_[d] + floor) : 0;
    }
  }

  void write(Member member, float* __restrict gradient) const {
    const Index n_features = n_features_;
    const float* x = descriptors_ + member.patch * n_features;
    for (Index d = 0; d < n_features; ++d) {
      const float u = (x[d] - mean_[d]) * inverse_deviation_[d];
      gradient[d] = member.posterior * gains_[d] * u;
      gradient[n_features + d] = member.posterior * gains_[n_features + d] * (u * u - 1);
    }
  }

 private:
  const ProjectedMixture& mixture_;
  const float* const descriptors_;
  const Index n_features_;
  Buffer<float> mean_, inverse_deviation_, gains_, one_, total_;
};

}  // namespace

// The blocks are too large for the cache, so each is read once, for all of its patches.
void project_patches(const ProjectedMixture& mixture, const float* descriptors, Index n,
                     const Assignments& assignments, bool shared_root, float* out) {
  const Index depth = 2 * mixture.n_features, width = mixture.width;
  const Membership groups = group_by_component(assignments, n, mixture.n_components);
  Gradients gradients(mixture, descriptors);
  Buffer<float> batch(kBatch * depth), projected(kBatch * width);
  std::fill_n(out, n * width, 0.0f);

  for (Index k = 0; k < mixture.n_components; ++k) {
    const Member* members = groups.members.data() + groups.starts[k];
    const Member* const end = groups.members.data() + groups.starts[k + 1];
    gradients.select(k);
    if (shared_root) gradients.share_root(members, end);
    while (members != end) {
      const Index count = std::min<Index>(kBatch, end - members);
      for (Index row = 0; row < count; ++row) gradients.write(members[row], &batch[row * depth]);
      multiply(batch.data(), mixture.blocks + k * depth * width, nullptr, count, depth, width,
               projected.data());
      for (Index row = 0; row < count; ++row, ++members) {
        float* total = out + members->patch * width;
        for (Index column = 0; column < width; ++column) {
          total[column] += projected[row * width + column];
        }
      }
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
