// Finds the few Gaussians that can matter to a descriptor, by the 8-bit product of a RankingTable.
//
// It estimates each log-density, with a slack for rounding. A Gaussian is left out only if even
// with that it is too far under another's score in float32. Outlying or badly scaled data widens
// the slack and lengthens the shortlist, until at worst every Gaussian is scored in float32.
//
// Gaussians that the key feature rules out for the whole block are not even estimated. A lane is a
// descriptor, so its neighbours change only how much is skipped, and none of its numbers.
#pragma once

#include "mixture.h"
#include "simd_ranking.h"

namespace fisherkit::FISHERKIT_LEVEL {

class Ranker {
 public:
  static constexpr int kVectors = 2;
  static constexpr Index kBlock = kVectors * kLanes;
  // Gaussians that are scored together.
  static constexpr int kTile = kRegisters == 32 ? 8 : kLanes == 8 ? 6 : 4;
  // Covers the errors of float32 in a sum, as a share of the size of its parts.
  static constexpr float kFloatError = 1e-5f;

  explicit Ranker(const Mixture& mixture);

  // Scores descriptors (kBlock, padded_features) against the Gaussians near them, and writes for
  // each row the candidate of highest estimate. `upcoming` (kBlock, features) will be needed next.
  void rank(const float* descriptors, const float* upcoming, int32_t* favourites);

  // For the first `count` rows, the candidates whose log-density may be within `margin` of the
  // favourite's, which is in `scores` (kBlock). They come by Gaussian, and then by row.
  // `out` needs room for kBlock·K + kLanes.
  Index shortlist(const float* scores, float margin, Index count, int32_t* out);

 private:
  // What is known of kLanes rows.
  struct Rows {
    Floats step;           // of the rounded terms
    Floats excess;         // of a product: the weights' dither, and the rebate on the slack
    Floats shared, error;  // the part of the scores that all Gaussians share, and its error
    Floats highest;        // of the estimates
    Ints tile;             // where in ranked_ the tile that has it begins
  };

  void quantise(const float* descriptors, int vector);
  void list_near(const float* descriptors);
  void list_far(float floor);
  void score_tile(int32_t first);

  const Mixture& mixture_;
  Rows rows_[kVectors];
  Buffer<float> ceilings_;  // for each Gaussian, on its log-density in this block
  Buffer<uint32_t> far_;    // for each vector of Gaussians, a bit for each that `rank` skipped
  Buffer<int32_t> ranked_;  // the Gaussians with estimates, in whole tiles
  Index n_ranked_ = 0;
  Buffer<float> terms_;      // (features, 2, kLanes)
  Buffer<uint32_t> quads_;   // (n_quads, kBlock)
  Buffer<float> estimates_;  // (ranked_, kBlock)
  Buffer<int32_t> passed_;   // (K, kVectors): a bit for each lane that is listed
  Buffer<int32_t> listed_;   // the entries of passed_ that have any
};

// A Gaussian on the shortlist of a row of the block: Gaussian · kBlock + row.
struct Candidate {
  int32_t bits;
  Index row() const { return uint32_t(bits) % Ranker::kBlock; }
  Index component() const { return uint32_t(bits) / Ranker::kBlock; }
};

}  // namespace fisherkit::FISHERKIT_LEVEL
