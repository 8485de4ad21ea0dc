// Finds the few Gaussians that can matter to a descriptor, by a product in low precision.
//
// Both operands are scaled to length kLength and rounded, so no sum overflows, and by the
// Cauchy–Schwarz inequality rounding moves it by at most kLength·√(2D). A Gaussian is left out only
// if its upper bound is too far under another's lower bound. Outlying or badly scaled data
// therefore lengthens the shortlist, and never changes the result.
#pragma once

#include "mixture.h"
#include "simd_ranking.h"

namespace fisherkit::FISHERKIT_LEVEL {

RankingTable make_ranking_table(const Mixture& mixture);

// A Gaussian on the shortlist of a row of the block, in one word.
struct Candidate {
  static constexpr int kRowBits = 7;
  int32_t bits;
  Index row() const { return bits & ((1 << kRowBits) - 1); }
  Index component() const { return bits >> kRowBits; }
};

class Ranker {
 public:
  static constexpr Index kBlock = 24;

  explicit Ranker(const Mixture& mixture);

  // Scores up to kBlock descriptors against every Gaussian.
  void rank(const float* descriptors, Index count);

  // The candidates whose log-density may be within `margin` of the best for descriptor `row`.
  // `out` needs room for padded_components + kLanes.
  Index shortlist(Index row, float margin, int32_t* out) const;

 private:
  void quantise(const float* descriptor, Index row);
  void score_tile(Index row, Index component);

  const Mixture& mixture_;
  const float rounding_error_;
  Buffer<int32_t> pairs_;
  Buffer<float> scales_, upper_bounds_, best_lower_bounds_;
};

}  // namespace fisherkit::FISHERKIT_LEVEL
