// Exact posteriors, one descriptor at a time: the ranking's shortlist is scored again in float32.
#pragma once

#include "ranking.h"

namespace fisherkit::FISHERKIT_LEVEL {

// kVectors is the descriptor's length in vectors where that is known when compiling, else 0.
template <int kVectors>
class Posteriors {
 public:
  Posteriors(const Mixture& mixture, float threshold)
      : mixture_(mixture),
        margin_(-std::log(threshold)),
        ranker_(mixture),
        descriptor_(mixture.padded_features),
        shortlist_(mixture.ranking.padded_components + 2 * kLanes),
        kept_(shortlist_.size()),
        scores_(shortlist_.size()),
        residuals_(mixture.n_components * mixture.padded_features) {}

  // Calls visit(i) for each descriptor in turn, while the accessors below describe it.
  template <class Visit>
  void for_each(const float* descriptors, Index n, Visit visit) {
    const Index n_features = mixture_.n_features;
    for (Index first = 0; first < n; first += Ranker::kBlock) {
      const Index count = std::min(Ranker::kBlock, n - first);
      ranker_.rank(descriptors + first * n_features, count);
      for (Index row = 0; row < count; ++row) {
        const float* descriptor = descriptors + (first + row) * n_features;
        for (Index d = 0; d < length(); d += kLanes) {
          store(&descriptor_[d], load_first(descriptor + d, n_features - d));
        }
        const Index n_candidates = ranker_.shortlist(row, margin_, shortlist_.data());
        normalise(n_candidates, rescore(n_candidates));
        visit(first + row);
      }
    }
  }

  Index length() const { return kVectors ? kVectors * kLanes : mixture_.padded_features; }
  Index size() const { return n_kept_; }
  Index component(Index j) const { return shortlist_[kept_[j]]; }
  float posterior(Index j) const { return scores_[kept_[j]] * inverse_total_; }
  // (x − mean) / standard deviation, padded with zeros to length().
  const float* residual(Index j) const { return &residuals_[kept_[j] * length()]; }
  float log_likelihood() const { return best_ - std::log(inverse_total_); }

 private:
  // Fills scores_ with log-densities, and returns the best in every lane.
  Floats rescore(Index n_candidates) {
    const Index size = length();
    const float *descriptor = descriptor_.data(), *gaussians = mixture_.gaussians.data();
    const float* log_peaks = mixture_.log_peaks.data();
    const int32_t* shortlist = shortlist_.data();
    float* residual = residuals_.data();
    Floats best = splat(-INFINITY);
    for (Index first = 0; first < n_candidates; first += kLanes) {
      const int count = std::min<Index>(kLanes, n_candidates - first);
      for (int lane = 0; lane < count; ++lane, residual += size) {
        const int32_t k = shortlist[first + lane];
        const float* gaussian = gaussians + k * 2 * size;
        Floats distance = splat(log_peaks[k] * (-2.0f / kLanes));
#pragma GCC unroll 12
        for (Index d = 0; d < size; d += kLanes) {
          const Floats u = (load(descriptor + d) - load(gaussian + d)) * load(gaussian + size + d);
          store(residual + d, u);
          distance += u * u;
        }
        distances_[lane] = distance;
      }
      const Floats scores = lane_indices() < count ? -0.5f * sum_each(distances_) : -INFINITY;
      store(&scores_[first], scores);
      best = max(best, scores);
    }
    return max_lanes(best);
  }

  void normalise(Index n_candidates, Floats best) {
    Floats total{};
    const Floats limit = splat(-margin_);
    Index n_kept = 0;
    for (Index first = 0; first < n_candidates; first += kLanes) {
      const Floats relative = load(&scores_[first]) - best;
      const Ints positions = lane_indices() + int32_t(first);
      n_kept += select_not_under(relative, limit, positions, &kept_[n_kept]);
      const Floats density = relative < limit ? 0 : exp_negative(relative);
      store(&scores_[first], density);
      total += density;
    }
    best_ = best[0];
    // Hard assignment gives a tie to the first, as it does when every distance overflows.
    if (margin_ == 0 || !std::isfinite(best_)) {
      n_kept_ = 1;
      scores_[kept_[0]] = inverse_total_ = 1;
    } else {
      n_kept_ = n_kept;
      inverse_total_ = 1 / sum_lanes(total)[0];
    }
  }

  const Mixture& mixture_;
  const float margin_;
  Ranker ranker_;
  Buffer<float> descriptor_;
  Buffer<int32_t> shortlist_, kept_;
  Buffer<float> scores_, residuals_;
  Floats distances_[kLanes] = {};
  Index n_kept_ = 0;
  float best_ = 0, inverse_total_ = 0;
};

// Calls use(posteriors), with loops unrolled if descriptors have a usual length.
template <class Use>
auto with_posteriors(const Mixture& mixture, float threshold, Use use) {
  switch (mixture.padded_features) {
    case 48:
      return use(Posteriors<48 / kLanes>(mixture, threshold));
    case 64:
      return use(Posteriors<64 / kLanes>(mixture, threshold));
    case 80:
      return use(Posteriors<80 / kLanes>(mixture, threshold));
    default:
      return use(Posteriors<0>(mixture, threshold));
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
