#include "ranking.h"

#include <limits>

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr float kLength = 32000;
constexpr int kTileVectors = kRegisters == 32 ? 4 : 2;
constexpr int kTileRows = kPairWords == 1 ? 6 : 4;
constexpr Index kPanel = kTileVectors * kLanes;  // Gaussians whose weights are stored together
constexpr Index kPairVector = kPairWords * kLanes;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

static_assert(Ranker::kBlock % kTileRows == 0 && Ranker::kBlock <= 1 << Candidate::kRowBits);

// Standardising keeps z and z² of like size, which tightens the bound.
void standardise(const Mixture& mixture, RankingTable& table) {
  const Index padded = mixture.padded_features, n = mixture.n_components;
  table.centre.resize(padded);
  table.inverse_spread.resize(padded);
  for (Index d = 0; d < mixture.n_features; ++d) {
    double centre = 0, variance = 0;
    for (Index k = 0; k < n; ++k) centre += double(mixture.gaussians[k * 2 * padded + d]) / n;
    for (Index k = 0; k < n; ++k) {
      const double offset = mixture.gaussians[k * 2 * padded + d] - centre;
      const double deviation = 1.0 / mixture.gaussians[(k * 2 + 1) * padded + d];
      variance += (offset * offset + deviation * deviation) / n;
    }
    table.centre[d] = centre;
    table.inverse_spread[d] = 1 / std::sqrt(variance);
  }
}

}  // namespace

RankingTable make_ranking_table(const Mixture& mixture) {
  const Index n_features = mixture.n_features, padded = mixture.padded_features;
  RankingTable table;
  standardise(mixture, table);
  table.padded_components = round_up(mixture.n_components, kPanel);
  table.offsets.assign(table.padded_components, -kInfinity);
  table.scales.resize(table.padded_components);
  table.weights.resize(table.padded_components * n_features * kPairWords);

  for (Index first = 0; first < mixture.n_components; first += kLanes) {
    Buffer<float> linear(n_features * kLanes), quadratic(n_features * kLanes);
    for (Index k = first; k < std::min(first + kLanes, mixture.n_components); ++k) {
      const float* gaussian = &mixture.gaussians[k * 2 * padded];
      std::vector<double> means(n_features), precisions(n_features);
      double distance = 0, length = 0;
      for (Index d = 0; d < n_features; ++d) {
        means[d] = (double(gaussian[d]) - table.centre[d]) * table.inverse_spread[d];
        precisions[d] = std::pow(double(gaussian[padded + d]) / table.inverse_spread[d], 2);
        distance += means[d] * means[d] * precisions[d];
        length += (means[d] * means[d] + 0.25) * precisions[d] * precisions[d];
      }
      const double scale = std::sqrt(length) / kLength;
      table.offsets[k] = mixture.log_peaks[k] - distance / 2;
      table.scales[k] = scale;
      for (Index d = 0; d < n_features; ++d) {
        linear[d * kLanes + k - first] = means[d] * precisions[d] / scale;
        quadratic[d * kLanes + k - first] = -precisions[d] / 2 / scale;
      }
    }
    int32_t* panel = &table.weights[first / kPanel * kPanel * n_features * kPairWords];
    for (Index d = 0; d < n_features; ++d) {
      store(panel + (d * kPanel + first % kPanel) * kPairWords,
            make_pairs(load(&linear[d * kLanes]), load(&quadratic[d * kLanes])));
    }
  }
  return table;
}

Ranker::Ranker(const Mixture& mixture)
    : mixture_(mixture),
      // The small factor covers the errors of float32 itself.
      rounding_error_(1.05f * kLength * std::sqrt(2.0f * mixture.n_features)),
      pairs_(kBlock * mixture.padded_features * kPairWords),
      scales_(kBlock),
      upper_bounds_(kBlock * mixture.ranking.padded_components),
      best_lower_bounds_(kBlock * kLanes) {}

void Ranker::quantise(const float* descriptor, Index row) {
  const RankingTable& table = mixture_.ranking;
  const Index n_features = mixture_.n_features;
  const auto standardised = [&](Index d) {
    const Floats x = load_first(descriptor + d, n_features - d);
    return (x - load(&table.centre[d])) * load(&table.inverse_spread[d]);
  };
  Floats squares{};
  for (Index d = 0; d < n_features; d += kLanes) {
    const Floats z = standardised(d), square = z * z;
    squares += square * square + square;
  }
  scales_[row] = std::sqrt(sum_lanes(squares)[0] + 1) / kLength;
  const float gain = 1 / scales_[row];
  int32_t* pairs = &pairs_[row * mixture_.padded_features * kPairWords];
  for (Index d = 0; d < n_features; d += kLanes) {
    const Floats z = standardised(d);
    store(pairs + d * kPairWords, make_pairs(gain * z, gain * z * z));
  }
}

void Ranker::score_tile(Index row, Index component) {
  const RankingTable& table = mixture_.ranking;
  const Index n_features = mixture_.n_features, stride = mixture_.padded_features * kPairWords;
  const int32_t* weights = &table.weights[component * n_features * kPairWords];
  const int32_t* pairs = &pairs_[row * stride];
  PairSums sums[kTileRows][kTileVectors] = {};
  Index d = 0;
  do {
    Pairs panel[kTileVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kTileVectors; ++v) panel[v] = load<Pairs>(weights + v * kPairVector);
#pragma GCC unroll 8
    for (int r = 0; r < kTileRows; ++r) {
      const Pairs pair = splat_pair(pairs + r * stride, d);
#pragma GCC unroll 8
      for (int v = 0; v < kTileVectors; ++v) add_products(sums[r][v], pair, panel[v]);
    }
    weights += kTileVectors * kPairVector;
  } while (++d < n_features);

  const float *scales = &table.scales[component], *offsets = &table.offsets[component];
  const Index n_components = table.padded_components;
  float* upper = &upper_bounds_[row * n_components + component];
  float* best = &best_lower_bounds_[row * kLanes];
  const float error = rounding_error_;
#pragma GCC unroll 8
  for (int r = 0; r < kTileRows; ++r) {
    Floats lower = load(best + r * kLanes);
    const float row_scale = scales_[row + r];
#pragma GCC unroll 8
    for (int v = 0; v < kTileVectors; ++v) {
      const Floats scale = load(scales + v * kLanes) * row_scale;
      const Floats score = to_floats(sums[r][v]) * scale + load(offsets + v * kLanes);
      store(upper + r * n_components + v * kLanes, score + error * scale);
      lower = max(score - error * scale, lower);
    }
    store(best + r * kLanes, lower);
  }
}

void Ranker::rank(const float* descriptors, Index count) {
  for (Index row = 0; row < count; ++row) quantise(descriptors + row * mixture_.n_features, row);
  std::fill(best_lower_bounds_.begin(), best_lower_bounds_.end(), -kInfinity);
  for (Index component = 0; component < mixture_.ranking.padded_components; component += kPanel) {
    for (Index row = 0; row < count; row += kTileRows) score_tile(row, component);
  }
}

Index Ranker::shortlist(Index row, float margin, int32_t* out) const {
  const Index n_components = mixture_.n_components;
  const float* upper = &upper_bounds_[row * mixture_.ranking.padded_components];
  const Floats best = max_lanes(load(&best_lower_bounds_[row * kLanes]));
  const Floats limit = best - margin - 1e-6f * abs(best);
  Ints candidates = lane_indices() << Candidate::kRowBits | int32_t(row);
  Index count = 0;
  for (Index k = 0; k < n_components; k += kLanes, candidates += kLanes << Candidate::kRowBits) {
    count += select_not_under(load(upper + k), limit, candidates, out + count);
  }
  // Padding passes when scores overflow.
  while (Candidate{out[count - 1]}.component() >= n_components) --count;
  return count;
}

}  // namespace fisherkit::FISHERKIT_LEVEL
