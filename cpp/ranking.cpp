#include "ranking.h"

namespace fisherkit::FISHERKIT_LEVEL {

constexpr Index kLine = 16;  // floats in a cache line

Ranker::Ranker(const Mixture& mixture)
    : mixture_(mixture),
      terms_(mixture.padded_features * 2 * kLanes),
      quads_(mixture.ranking.n_quads * kBlock),
      estimates_(mixture.ranking.gaussians.size() * kBlock),
      passed_(round_up(mixture.n_components * kVectors, kLanes)),
      listed_(passed_.size()) {}

void Ranker::quantise(const float* descriptors, int vector) {
  const RankingTable& table = mixture_.ranking;
  const RankingTable::Feature* const features = table.features.data();
  const Index padded = mixture_.padded_features, n_quads = table.n_quads;
  float* const terms = terms_.data();
  for (Index first = 0; first < padded; first += kLanes) {
    copy_transposed(descriptors + first, padded, terms + first * 2 * kLanes, 2 * kLanes);
  }

  Floats squares[2] = {}, dithered[2] = {}, largest{}, linear{}, quadratic{};
  for (Index quad = 0; quad < n_quads; ++quad) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const RankingTable::Feature& feature = features[2 * quad + half];
      float* pair = terms + (2 * quad + half) * 2 * kLanes;
      const Floats z = (load(pair) - feature.centre) * feature.gain, square = z * z;
      const Floats q = square * feature.square_gain - feature.square_centre;
      const Floats energy = q * q + square;
      squares[half] += energy;
      largest = max(largest, energy);
      linear += z * feature.shared[0];
      quadratic += square * feature.shared[1];
      dithered[0] += z * feature.weight_dither[0];
      dithered[1] += q * feature.weight_dither[1];
      store(pair, z);
      store(pair + kLanes, q);
    }
  }

  Rows& rows = rows_[vector];
  rows.step = max(sqrt(max(squares[0], squares[1])) / table.longest,
                  max(sqrt(largest) / RankingTable::kLargest, splat(table.least_step)));
  const Floats gain = 1 / rows.step;
  const Floats unused = 2 * table.longest * table.longest - (squares[0] + squares[1]) * gain * gain;
  rows.excess = dithered[0] + dithered[1] + unused * table.rebate * rows.step;
  rows.shared = linear + quadratic;
  // Where the terms overflow this is NaN, and every Gaussian passes.
  rows.error = kFloatError * (abs(linear) + abs(quadratic)) + 0 * (squares[0] + squares[1]);
  rows.highest = splat(-INFINITY);
  rows.tile = Ints{};

  uint32_t* const quads = &quads_[vector * kLanes];
  for (Index quad = 0; quad < n_quads; ++quad) {
    const auto byte = [&](int i) {
      const float dither = features[2 * quad + i / 2].term_dither[i % 2];
      return truncate(load(terms + (4 * quad + i) * kLanes) * gain + dither);
    };
    store(quads + quad * kBlock, make_quads(byte(0), byte(1), byte(2), byte(3)));
  }
}

inline void Ranker::score_tile(int32_t first) {
  const RankingTable& table = mixture_.ranking;
  const RankingTable::Gaussian* const gaussians = &table.gaussians[first];
  const uint32_t* weights = &table.weights[first * table.n_quads];
  const uint32_t *quads = quads_.data(), *const end = quads + table.n_quads * kBlock;
  float* const estimates = &estimates_[first * kBlock];
  QuadSums sums[kTile][kVectors];
#pragma GCC unroll 8
  for (int k = 0; k < kTile; ++k) {
    for (QuadSums& sum : sums[k]) sum = (QuadSums)(gaussians[k].start + Quads{});
  }
  do {
    Quads values[kVectors];
    for (int v = 0; v < kVectors; ++v) values[v] = load<Quads>(quads + v * kLanes);
#pragma GCC unroll 8
    for (int k = 0; k < kTile; ++k) {
      for (int v = 0; v < kVectors; ++v) add_products(sums[k][v], values[v], weights[k] + Quads{});
    }
    weights += kTile;
  } while ((quads += kBlock) != end);

#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v) {
    Rows& rows = rows_[v];
    const Floats step = rows.step, excess = rows.excess;
    Floats highest = rows.highest;
#pragma GCC unroll 8
    for (int k = 0; k < kTile; ++k) {
      const Floats product = to_floats(total(sums[k][v]) + gaussians[k].bias) * step - excess;
      const Floats estimate = product * gaussians[k].scale + gaussians[k].offset;
      store(estimates + k * kBlock + v * kLanes, estimate);
      highest = max(estimate, highest);
    }
    rows.tile = highest > rows.highest ? first + Ints{} : rows.tile;
    rows.highest = highest;
  }
}

void Ranker::rank(const float* descriptors, const float* upcoming, int32_t* favourites) {
  const int32_t n_components = mixture_.n_components;
  for (int v = 0; v < kVectors; ++v) {
    quantise(descriptors + v * kLanes * mixture_.padded_features, v);
  }
  // The product leaves memory idle, so the next block is fetched meanwhile.
  const Index size = kBlock * mixture_.n_features, share = size * kTile / n_components + kLine;
  for (int32_t first = 0, fetched = 0; first < n_components; first += kTile) {
    for (const Index end = std::min(fetched + share, size); fetched < end; fetched += kLine) {
      __builtin_prefetch(upcoming + fetched, 0, 2);
    }
    score_tile(first);
  }
  for (int row = 0; row < kBlock; ++row) {
    const Rows& rows = rows_[row / kLanes];
    const int32_t first = rows.tile[row % kLanes];
    const float* estimates = &estimates_[first * kBlock + row];
    const int32_t highest = ((Ints)rows.highest)[row % kLanes];
    int32_t k = 0;
#pragma GCC unroll 8
    for (int i = 1; i < kTile; ++i) k |= -(load<int32_t>(estimates + i * kBlock) == highest) & i;
    // Any Gaussian will do after a tie.
    favourites[row] = std::min(first + k, n_components - 1) * kBlock + row;
  }
}

Index Ranker::shortlist(const float* scores, float margin, Index count, int32_t* out) {
  Floats limits[kVectors], steps[kVectors];
  uint32_t wanted[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    const Rows& rows = rows_[v];
    const Floats score = load(scores + v * kLanes);
    const Floats limit = score - rows.shared - margin - rows.error - kFloatError * abs(score);
    limits[v] = min(rows.highest, limit);  // so that no shortlist is empty; NaN stays
    steps[v] = rows.step;
    wanted[v] = first_lanes(count - v * kLanes);
  }
  const RankingTable::Gaussian* const gaussians = mixture_.ranking.gaussians.data();
  const float* const estimates = estimates_.data();
  int32_t *const passed = passed_.data(), *const listed = listed_.data();
  const int32_t n_vectors = mixture_.n_components * kVectors;
#pragma GCC unroll 4
  for (Index i = 0; i < n_vectors; i += kVectors) {
    const float slack = gaussians[i / kVectors].slack;
    for (int v = 0; v < kVectors; ++v) {
      const Floats bounds = load(estimates + (i + v) * kLanes) + slack * steps[v];
      passed[i + v] = lanes_not_under(bounds, limits[v]) & wanted[v];
    }
  }
  Index n_listed = 0, size = 0;
  for (int32_t i = 0; i < n_vectors; i += kLanes) {
    const uint32_t any = lanes_not_under(to_floats(load<Ints>(passed + i)), splat(1));
    n_listed += write_lanes(any, lane_indices() + i, listed + n_listed);
  }
  for (Index i = 0; i < n_listed; ++i) {
    size += write_lanes(passed[listed[i]], lane_indices() + listed[i] * kLanes, out + size);
  }
  return size;
}

}  // namespace fisherkit::FISHERKIT_LEVEL
