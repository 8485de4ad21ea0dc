// Exact posteriors, a block of descriptors at a time: the ranking's shortlists are scored again in
// float32. The block's candidates lie in one list, so loops are long and their ends predictable.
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
        descriptors_(Ranker::kBlock * mixture.padded_features),
        candidates_(Ranker::kBlock * mixture.ranking.padded_components + 2 * kLanes),
        kept_(candidates_.size()),
        scores_(candidates_.size()),
        densities_(candidates_.size()) {}

  // For up to Ranker::kBlock descriptors. The accessors below then describe them.
  void compute(const float* descriptors, Index count) {
    const Index n_features = mixture_.n_features;
    ranker_.rank(descriptors, count);
    for (Index row = 0; row < count; ++row, descriptors += n_features) {
      for (Index d = 0; d < length(); d += kLanes) {
        store(&descriptors_[row * length() + d], load_first(descriptors + d, n_features - d));
      }
      starts_[row + 1] = starts_[row] + ranker_.shortlist(row, margin_, &candidates_[starts_[row]]);
    }
    rescore(starts_[count]);
    n_kept_ = 0;
    for (Index row = 0; row < count; ++row) normalise(row);
  }

  Index length() const { return kVectors ? kVectors * kLanes : mixture_.padded_features; }
  // The posteriors that are kept, row after row.
  Index size() const { return n_kept_; }
  Candidate candidate(Index j) const { return {candidates_[kept_[j]]}; }
  float posterior(Index j) const {
    return densities_[kept_[j]] * inverse_totals_[candidate(j).row()];
  }
  // Padded with zeros to length().
  const float* descriptor(Index row) const { return &descriptors_[row * length()]; }
  float log_likelihood(Index row) const { return best_[row] - std::log(inverse_totals_[row]); }

 private:
  // Fills scores_ with log-densities.
  void rescore(Index n_candidates) {
    const Index size = length();
    const float *descriptors = descriptors_.data(), *gaussians = mixture_.gaussians.data();
    const float* log_peaks = mixture_.log_peaks.data();
    int32_t* candidates = candidates_.data();
    store(candidates + n_candidates, Ints{});  // the last batch is filled up with a valid one
    for (Index first = 0; first < n_candidates; first += kLanes) {
      Floats distances[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        const Candidate at{candidates[first + lane]};
        const float* x = descriptors + at.row() * size;
        const float* gaussian = gaussians + at.component() * 2 * size;
        Floats distance = splat(log_peaks[at.component()] * (-2.0f / kLanes));
#pragma GCC unroll 12
        for (Index d = 0; d < size; d += kLanes) {
          const Floats u = (load(x + d) - load(gaussian + d)) * load(gaussian + size + d);
          distance += u * u;
        }
        distances[lane] = distance;
      }
      store(&scores_[first], -0.5f * sum_each(distances));
    }
  }

  void normalise(Index row) {
    const int32_t start = starts_[row], end = starts_[row + 1];
    const auto scores = [&](int32_t first) {
      return lane_indices() < end - first ? load(&scores_[first]) : -INFINITY;
    };
    Floats best = scores(start), total{};
    for (int32_t first = start + kLanes; first < end; first += kLanes) {
      best = max(best, scores(first));
    }
    best = max_lanes(best);
    const Floats limit = splat(-margin_);
    const Index first_kept = n_kept_;
    Index n_kept = first_kept;
    for (int32_t first = start; first < end; first += kLanes) {
      const Floats relative = scores(first) - best;
      n_kept += select_not_under(relative, limit, lane_indices() + first, &kept_[n_kept]);
      const Floats density = relative < limit ? 0 : exp_negative(relative);
      store(&densities_[first], density);
      total += density;
    }
    best_[row] = best[0];
    // Hard assignment gives a tie to the first, as it does when every distance overflows.
    if (margin_ == 0 || !std::isfinite(best[0])) {
      n_kept_ = first_kept + 1;
      densities_[kept_[first_kept]] = inverse_totals_[row] = 1;
    } else {
      n_kept_ = n_kept;
      inverse_totals_[row] = 1 / sum_lanes(total)[0];
    }
  }

  const Mixture& mixture_;
  const float margin_;
  Ranker ranker_;
  Buffer<float> descriptors_;
  Buffer<int32_t> candidates_, kept_;
  Buffer<float> scores_, densities_;
  Index starts_[Ranker::kBlock + 1] = {}, n_kept_ = 0;
  float best_[Ranker::kBlock] = {}, inverse_totals_[Ranker::kBlock] = {};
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
