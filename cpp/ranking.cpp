#include "ranking.h"

namespace fisherkit::FISHERKIT_LEVEL {

constexpr Index kLine = 16;  // floats in a cache line
constexpr float kNear = 4;   // standard deviations of the key feature

Ranker::Ranker(const Mixture& mixture)
    : mixture_(mixture),
      ceilings_(mixture.ranking.peaks.size()),
      far_(ceilings_.size() / kLanes),
      ranked_(mixture.n_components + 2 * kTile + kLanes),
      terms_(mixture.padded_features * 2 * kLanes),
      quads_(mixture.ranking.n_quads * kBlock),
      estimates_(ranked_.size() * kBlock),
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

void Ranker::list_near(const float* descriptors) {
  const RankingTable& table = mixture_.ranking;
  Floats low = splat(INFINITY), high = -low;
  for (Index row = 0; row < kBlock; ++row) {
    const Floats key = splat(descriptors[row * mixture_.padded_features + table.key]);
    low = min(key, low);
    high = max(key, high);
  }
  int32_t* const ranked = ranked_.data();
  Index size = 0;
  for (int32_t k = 0, n = mixture_.n_components; k < n; k += kLanes) {
    const Floats means = load(&table.key_means[k]);
    const Floats gaps = max(max(low - means, means - high), Floats{});
    const Floats u = gaps * load(&table.key_inverse_deviations[k]);
    store(&ceilings_[k], load(&table.peaks[k]) - 0.5f * u * u);
    const uint32_t near = lanes_not_under(splat(kNear), u), valid = first_lanes(n - k);
    far_[k / kLanes] = ~near & valid;
    size += write_lanes(near & valid, lane_indices() + k, ranked + size);
  }
  n_ranked_ = size;
  if (size == 0) list_far(-INFINITY);
}

// Adds the Gaussians whose ceiling is not under `floor`.
void Ranker::list_far(float floor) {
  int32_t* const ranked = ranked_.data();
  Index size = n_ranked_;
  for (int32_t k = 0, n = mixture_.n_components; k < n; k += kLanes) {
    const uint32_t lanes = lanes_not_under(load(&ceilings_[k]), splat(floor)) & far_[k / kLanes];
    far_[k / kLanes] ^= lanes;
    size += write_lanes(lanes, lane_indices() + k, ranked + size);
  }
  n_ranked_ = size;
}

// The kTile Gaussians from `first` in ranked_. The list's last is repeated to fill its last tile.
void Ranker::score_tile(int32_t first) {
  const RankingTable& table = mixture_.ranking;
  const Index n_quads = table.n_quads;
  int32_t* const ranked = &ranked_[first];
  for (; n_ranked_ < first + kTile; ++n_ranked_) ranked_[n_ranked_] = ranked_[n_ranked_ - 1];
  const RankingTable::Gaussian* const gaussians = table.gaussians.data();
  const uint32_t *weights[kTile], *quads = quads_.data();
  float* const estimates = &estimates_[first * kBlock];
  QuadSums sums[kTile][kVectors];
#pragma GCC unroll 8
  for (int k = 0; k < kTile; ++k) {
    weights[k] = &table.weights[ranked[k] * n_quads];
    for (QuadSums& sum : sums[k]) sum = (QuadSums)(gaussians[ranked[k]].start + Quads{});
  }
  Index quad = 0;
  do {
    Quads values[kVectors];
    for (int v = 0; v < kVectors; ++v) values[v] = load<Quads>(quads + v * kLanes);
#pragma GCC unroll 8
    for (int k = 0; k < kTile; ++k) {
      const Quads weight = weights[k][quad] + Quads{};
      for (int v = 0; v < kVectors; ++v) add_products(sums[k][v], values[v], weight);
    }
    quads += kBlock;
  } while (++quad < n_quads);

  Floats highest[kVectors], steps[kVectors], excesses[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    highest[v] = rows_[v].highest, steps[v] = rows_[v].step, excesses[v] = rows_[v].excess;
  }
#pragma GCC unroll 8
  for (int k = 0; k < kTile; ++k) {
    const RankingTable::Gaussian gaussian = gaussians[ranked[k]];
    for (int v = 0; v < kVectors; ++v) {
      const Floats product = to_floats(total(sums[k][v]) + gaussian.bias) * steps[v] - excesses[v];
      const Floats estimate = product * gaussian.scale + gaussian.offset;
      store(estimates + k * kBlock + v * kLanes, estimate);
      highest[v] = max(estimate, highest[v]);
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    rows_[v].tile = highest[v] > rows_[v].highest ? first + Ints{} : rows_[v].tile;
    rows_[v].highest = highest[v];
  }
}

void Ranker::rank(const float* descriptors, const float* upcoming, int32_t* favourites) {
  for (int v = 0; v < kVectors; ++v) {
    quantise(descriptors + v * kLanes * mixture_.padded_features, v);
  }
  list_near(descriptors);
  // The product leaves memory idle, so the next block is fetched meanwhile.
  const Index size = kBlock * mixture_.n_features, share = size * kTile / n_ranked_ + kLine;
  for (int32_t first = 0, fetched = 0; first < n_ranked_; first += kTile) {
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
    favourites[row] = ranked_[first + std::min(k, kTile - 1)] * kBlock + row;
  }
}

Index Ranker::shortlist(const float* scores, float margin, Index count, int32_t* out) {
  Floats limits[kVectors], steps[kVectors], depth = splat(-INFINITY);
  uint32_t wanted[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    const Rows& rows = rows_[v];
    const Floats score = load(scores + v * kLanes);
    const Floats floor = score - margin - kFloatError * abs(score);
    const Floats limit = floor - rows.shared - rows.error;
    depth = max(floor == floor ? -floor : INFINITY, depth);
    limits[v] = min(rows.highest, limit);  // so that no shortlist is empty; NaN stays
    steps[v] = rows.step;
    wanted[v] = first_lanes(count - v * kLanes);
  }
  const Index n_near = n_ranked_;
  list_far(-max_lanes(depth)[0]);
  for (int32_t first = n_near; first < n_ranked_; first += kTile) score_tile(first);

  const RankingTable::Gaussian* const gaussians = mixture_.ranking.gaussians.data();
  const float* estimates = estimates_.data();
  const int32_t* const ranked = ranked_.data();
  int32_t *const passed = passed_.data(), *const listed = listed_.data();
  const int32_t n_vectors = mixture_.n_components * kVectors;
  std::fill_n(passed, n_vectors, 0);
#pragma GCC unroll 2
  for (Index i = 0, n = n_ranked_; i < n; ++i, estimates += kBlock) {
    const Index k = ranked[i];
    const float slack = gaussians[k].slack;
    for (int v = 0; v < kVectors; ++v) {
      const Floats bounds = load(estimates + v * kLanes) + slack * steps[v];
      passed[k * kVectors + v] = lanes_not_under(bounds, limits[v]) & wanted[v];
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
