// Exact posteriors, a block of descriptors at a time: the ranking's shortlists are scored again in
// float32. The block's candidates lie in one list, so loops are long and their ends predictable.
#pragma once

#include "ranking.h"

namespace fisherkit::FISHERKIT_LEVEL {

// kVectors is the descriptor's length in vectors where that is known when compiling, else 0.
template <int kVectors>
class Posteriors {
 public:
  static constexpr Index kBlock = Ranker::kBlock;
  static constexpr int kKnownVectors = kVectors;

  Posteriors(const Mixture& mixture, float threshold)
      : mixture_(mixture),
        margin_(-std::log(threshold)),
        ranker_(mixture),
        descriptors_(kBlock * mixture.padded_features),
        candidates_(kBlock * mixture.n_components + kLanes),
        better_(candidates_.size()),
        scores_(candidates_.size()) {}

  // For the first kBlock of `n` descriptors, or all if they are fewer. Returns how many. The
  // accessors below then describe them.
  Index compute(const float* descriptors, Index n) {
    const Index n_features = mixture_.n_features, count = std::min(kBlock, n);
    float* const padded = descriptors_.data();
    if (n_features == length()) {
      std::copy_n(descriptors, count * n_features, padded);
    } else {
      for (Index row = 0; row < count; ++row) {
        std::copy_n(descriptors + row * n_features, n_features, padded + row * length());
      }
    }
    const float* upcoming = n < 2 * kBlock ? padded : descriptors + kBlock * n_features;
    ranker_.rank(padded, upcoming, candidates_.data());
    rescore(kBlock);
    std::copy_n(scores_.data(), kBlock, best_);
    size_ = ranker_.shortlist(best_, margin_, count, candidates_.data());
    rescore(size_);
    find_best();
    keep_best(count);
    exponentiate();
    return count;
  }

  Index length() const { return kVectors ? kVectors * kLanes : mixture_.padded_features; }
  // The posteriors that are kept, by Gaussian and then by row. Each is a density over its row's
  // total.
  Index size() const { return size_; }
  const int32_t* candidates() const { return candidates_.data(); }
  const float* densities() const { return scores_.data(); }
  float total(Index row) const { return totals_[row]; }
  // Padded with zeros to length().
  const float* descriptor(Index row) const { return &descriptors_[row * length()]; }
  float log_likelihood(Index row) const { return best_[row] + std::log(totals_[row]); }

 private:
  static constexpr int kTogether = 4;

  // Fills scores_ with log-densities.
  void rescore(Index n_candidates) {
    const Index size = length();
    const float *descriptors = descriptors_.data(), *gaussians = mixture_.gaussians.data();
    const float* log_peaks = mixture_.log_peaks.data();
    int32_t* candidates = candidates_.data();
    float* scores = scores_.data();
    store(candidates + n_candidates, Ints{});  // the last batch is filled up with a valid one
    for (Index first = 0; first < n_candidates; first += kLanes) {
      Floats distances[kLanes];
      // Several at a time, or each waits for its own chain of additions.
      for (int lane = 0; lane < kLanes; lane += kTogether) {
        const float *x[kTogether], *gaussian[kTogether];
        Floats sums[kTogether];
#pragma GCC unroll 4
        for (int i = 0; i < kTogether; ++i) {
          const Candidate at{candidates[first + lane + i]};
          x[i] = descriptors + at.row() * size;
          gaussian[i] = gaussians + at.component() * 2 * size;
          sums[i] = splat(log_peaks[at.component()]) * (-2.0f / kLanes);
        }
#pragma GCC unroll 12
        for (Index d = 0; d < size; d += kLanes) {
#pragma GCC unroll 4
          for (int i = 0; i < kTogether; ++i) {
            const Floats u =
                (load(x[i] + d) - load(gaussian[i] + d)) * load(gaussian[i] + size + d);
            sums[i] += u * u;
          }
        }
#pragma GCC unroll 4
        for (int i = 0; i < kTogether; ++i) distances[lane + i] = sums[i];
      }
      store(scores + first, -0.5f * sum_each(distances));
    }
  }

  // Raises best_ from the favourites' scores, which few candidates beat.
  void find_best() {
    const int32_t* const candidates = candidates_.data();
    const float* const scores = scores_.data();
    int32_t* const better = better_.data();
    Index n_better = 0;
    for (int32_t j = 0, size = size_; j < size; j += kLanes) {
      const Floats best = look_up(best_, load<Ints>(candidates + j));
      const uint32_t lanes = ~lanes_not_under(best, load(scores + j)) & first_lanes(size - j);
      n_better += write_lanes(lanes, lane_indices() + j, better + n_better);
    }
    for (Index i = 0; i < n_better; ++i) {
      float& best = best_[Candidate{candidates[better[i]]}.row()];
      best = max(splat(best), splat(scores[better[i]]))[0];  // std::max would branch
    }
  }

  // Leaves the candidates within the margin of their row's best, with scores relative to it.
  void keep_best(Index count) {
    int32_t* const candidates = candidates_.data();
    float* const scores = scores_.data();
    const Floats least = splat(-margin_);
    Index n_kept = 0;
    for (Index j = 0, size = size_; j < size; j += kLanes) {
      const Ints at = load<Ints>(candidates + j);
      const Floats relative = load(scores + j) - look_up(best_, at);
      const uint32_t lanes = lanes_not_under(relative, least) & first_lanes(size - j);
      write_lanes(lanes, at, candidates + n_kept);
      n_kept += write_lanes(lanes, (Ints)relative, scores + n_kept);
    }
    size_ = n_kept;

    // Hard assignment gives a tie to the first, as it does when every distance overflows.
    uint32_t single = 0, closed = 0;
    for (Index row = 0; row < count; ++row) {
      single |= uint32_t(margin_ == 0 || !std::isfinite(best_[row])) << row;
    }
    if (single == 0 || n_kept == count) return;
    size_ = 0;
    for (Index j = 0; j < n_kept; ++j) {
      const uint32_t row = uint32_t(1) << Candidate{candidates[j]}.row();
      if (closed & row) continue;
      closed |= single & row;
      candidates[size_] = candidates[j];
      scores[size_++] = scores[j];
    }
  }

  void exponentiate() {
    const int32_t* const candidates = candidates_.data();
    float* const scores = scores_.data();
    const Index size = size_;
    for (Index j = 0; j < size; j += kLanes) {
      store(scores + j, exp_negative(min(load(scores + j), Floats{})));  // NaN becomes 1
    }
    std::fill_n(totals_, kBlock, 0.0f);
    for (Index j = 0; j < size; ++j) totals_[Candidate{candidates[j]}.row()] += scores[j];
  }

  const Mixture& mixture_;
  const float margin_;
  Ranker ranker_;
  Buffer<float> descriptors_;
  Buffer<int32_t> candidates_, better_;
  Buffer<float> scores_;
  Index size_ = 0;
  float best_[kBlock] = {}, totals_[kBlock] = {};
};

// Calls use(posteriors), with loops unrolled if descriptors have a usual length.
template <class Use>
auto with_posteriors(const Mixture& mixture, float threshold, Use use) {
  switch (mixture.padded_features) {
    case 32:
      return use(Posteriors<32 / kLanes>(mixture, threshold));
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
