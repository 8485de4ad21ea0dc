#include "ranking_table.h"

#include <random>

#include "ranking.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

// Standard deviations of the rounding error in the slack, which it passes 3 times in 10 million.
constexpr double kDeviations = 5;
constexpr int kBalancingRounds = 3;
constexpr double kTiny = 1e-12;

using Pair = std::array<double, 2>;  // for x − centre, and for its square

// One feature of one Gaussian, about a centre.
struct Marginal {
  double mean, precision, variance;

  Pair weights() const { return {mean * precision, -precision / 2}; }
  double mean_square() const { return mean * mean + variance; }
  // The mean squares of the two terms, on descriptors that this Gaussian draws.
  Pair energies(double square_centre) const {
    const double offset = mean_square() - square_centre;
    return {mean_square(), offset * offset + (2 * variance + 4 * mean * mean) * variance};
  }
};

// How one feature's terms and weights are centred and scaled, in the feature's own units.
struct Balance {
  double centre = 0, square_centre = 0;
  Pair shared{}, gains{};
};

struct Marginals {
  const float* gaussians;
  Index stride;

  Marginal at(Index k, Index d, double centre) const {
    const double inverse = gaussians[(2 * k + 1) * stride + d], precision = inverse * inverse;
    return {gaussians[2 * k * stride + d] - centre, precision, 1 / precision};
  }
};

void scale_to_unit_sum(std::vector<double>& values) {
  double sum = 0;
  for (double value : values) sum += value;
  for (double& value : values) value /= sum;
}

// A score's error grows as the length of the terms times that of the weights. This lowers the mean
// logarithm of both, by least squares in which short ones count more. It makes the error on SIFT
// over ten times smaller than standardising does.
std::vector<Balance> balance(const Marginals& marginals, const double* priors, Index n_components,
                             Index n_features) {
  std::vector<Balance> balances(n_features);
  std::vector<double> by_terms(priors, priors + n_components), by_weights = by_terms;
  std::vector<Marginal> column(n_components);
  for (int round = 0; round < kBalancingRounds; ++round) {
    scale_to_unit_sum(by_terms);
    scale_to_unit_sum(by_weights);
    std::vector<double> term_lengths(n_components, kTiny), weight_lengths = term_lengths;
    for (Index d = 0; d < n_features; ++d) {
      Balance b;
      for (Index k = 0; k < n_components; ++k) {
        column[k] = marginals.at(k, d, 0);
        b.centre += by_terms[k] * column[k].mean;
      }
      b.centre = float(b.centre);
      for (Index k = 0; k < n_components; ++k) {
        column[k].mean -= b.centre;
        b.square_centre += by_terms[k] * column[k].mean_square();
        for (int i : {0, 1}) b.shared[i] += by_weights[k] * column[k].weights()[i];
      }
      const auto squared_weight = [&](Index k, int i) {
        return std::pow(column[k].weights()[i] - b.shared[i], 2);
      };
      for (int i : {0, 1}) {
        double terms = 0, weights = 0;
        for (Index k = 0; k < n_components; ++k) {
          terms += by_terms[k] * column[k].energies(b.square_centre)[i];
          weights += by_weights[k] * squared_weight(k, i);
        }
        const double square = std::sqrt(weights * terms + kTiny) / terms, inverse = 1 / square;
        b.gains[i] = std::sqrt(square);
        for (Index k = 0; k < n_components; ++k) {
          term_lengths[k] += column[k].energies(b.square_centre)[i] * square;
          weight_lengths[k] += squared_weight(k, i) * inverse;
        }
      }
      balances[d] = b;
    }
    for (Index k = 0; k < n_components; ++k) {
      by_terms[k] = priors[k] / term_lengths[k];
      by_weights[k] = priors[k] / weight_lengths[k];
    }
  }
  return balances;
}

void fill_features(const std::vector<Balance>& balances, RankingTable& table) {
  std::mt19937 generator;
  const auto dither = [&] { return (generator() >> 18) * 0x1p-14f - 0.5f; };
  table.features.resize(2 * table.n_quads);
  for (RankingTable::Feature& feature : table.features) {
    for (float& value : feature.term_dither) value = 128.5f + dither();
    for (float& value : feature.weight_dither) value = dither();
  }
  double centres = 0;
  for (std::size_t d = 0; d < balances.size(); ++d) {
    const Balance& b = balances[d];
    RankingTable::Feature& feature = table.features[d];
    feature.centre = b.centre;
    feature.gain = b.gains[0];
    feature.square_gain = b.gains[1] / (b.gains[0] * b.gains[0]);
    feature.square_centre = b.square_centre * b.gains[1];
    feature.shared[0] = b.shared[0] / b.gains[0];
    feature.shared[1] = b.shared[1] / (b.gains[0] * b.gains[0]);
    centres = std::max<double>(centres, feature.square_centre);
  }
  table.least_step = 1e-4 * centres + kTiny;
}

void fill_key(const Marginals& marginals, const double* priors, const float* log_peaks,
              Index n_features, RankingTable& table) {
  const Index n_components = table.gaussians.size();
  std::vector<double> distances(n_features);  // the mean u² of any descriptor to any Gaussian
  for (Index d = 0; d < n_features; ++d) {
    double centre = 0, variance = 0;
    for (Index k = 0; k < n_components; ++k) centre += priors[k] * marginals.at(k, d, 0).mean;
    for (Index k = 0; k < n_components; ++k) {
      variance += priors[k] * marginals.at(k, d, centre).mean_square();
    }
    for (Index k = 0; k < n_components; ++k) {
      const Marginal marginal = marginals.at(k, d, centre);
      distances[d] += priors[k] * (marginal.mean * marginal.mean + variance) * marginal.precision;
    }
  }
  table.key = std::max_element(distances.begin(), distances.end()) - distances.begin();
  table.peaks.resize(round_up(n_components, kLanes));
  table.key_means = table.key_inverse_deviations = table.peaks;
  for (Index k = 0; k < n_components; ++k) {
    const float* mean = marginals.gaussians + 2 * k * marginals.stride + table.key;
    table.peaks[k] = log_peaks[k] + Ranker::kFloatError * std::abs(log_peaks[k]);
    table.key_means[k] = mean[0];
    table.key_inverse_deviations[k] = mean[marginals.stride];
  }
}

// Rounds the weights of Gaussian k, and fills in all of its entry but the offset.
void round_weights(const std::vector<Pair>& weights, Index k, RankingTable& table) {
  Pair squares{};
  double largest = 0;
  for (std::size_t d = 0; d < weights.size(); ++d) {
    const auto [linear, quadratic] = weights[d];
    squares[d % 2] += linear * linear + quadratic * quadratic;
    largest = std::max({largest, std::abs(linear), std::abs(quadratic)});
    largest = std::max(largest, std::abs(linear + quadratic));  // 255 times it must fit 16 bits
  }
  const double step = std::max({std::sqrt(std::max(squares[0], squares[1])) / table.longest,
                                largest / RankingTable::kLargest, kTiny});
  const Ints zero = Ints{} + 128;
  QuadSums sums{};
  double dithered = 0;
  for (Index quad = 0; quad < table.n_quads; ++quad) {
    uint32_t word = 0;
    for (int byte = 0; byte < 4; ++byte) {
      const Index d = 2 * quad + byte / 2;
      const RankingTable::Feature& feature = table.features[d];
      const double value = weights[d][byte % 2] / step + feature.weight_dither[byte % 2];
      const int rounded = std::isfinite(value) ? int(value + 128.5) - 128 : 0;
      dithered += rounded * (feature.term_dither[byte % 2] - 128.5);
      word |= uint32_t(rounded & 0xff) << 8 * byte;
    }
    table.weights[k * table.n_quads + quad] = word;
    add_products(sums, make_quads(zero, zero, zero, zero), word + Quads{});
  }
  // Each rounding has a variance of 1/12, and is multiplied by an entry of the other operand.
  const double lengths = (squares[0] + squares[1]) / (step * step) + 2 * std::pow(table.longest, 2);
  const double slack = kDeviations * std::sqrt((lengths + table.n_quads) / 12) + 1;
  table.gaussians[k] = {((Quads)-sums)[0], int32_t(-dithered), float(step), 0, float(slack * step)};
}

}  // namespace

RankingTable::RankingTable(const double* priors, const float* log_peaks, const float* parameters,
                           Index n_components, Index n_features, Index stride)
    : n_quads((n_features + 1) / 2),
      // Rounded operands are then at most 181 long, so their product fits 16 bits.
      longest(std::max(181 - std::sqrt(2.0f * n_quads), 1.0f)),
      // The slack is concave in that length, so its flattest tangent is safe.
      rebate(kDeviations / std::sqrt(48 * (4 * longest * longest + n_quads))),
      gaussians(n_components),
      weights(n_components * n_quads) {
  const Marginals marginals{parameters, stride};
  const std::vector<Balance> balances = balance(marginals, priors, n_components, n_features);
  fill_features(balances, *this);
  fill_key(marginals, priors, log_peaks, n_features, *this);
  std::vector<Pair> own(2 * n_quads);
  for (Index k = 0; k < n_components; ++k) {
    double offset = log_peaks[k], magnitude = std::abs(offset);
    for (Index d = 0; d < n_features; ++d) {
      const Balance& b = balances[d];
      const Marginal marginal = marginals.at(k, d, b.centre);
      const Pair all = marginal.weights();
      const double distance = marginal.mean * all[0] / 2;
      const double centred = (all[1] - b.shared[1]) * b.square_centre;
      for (int i : {0, 1}) own[d][i] = (all[i] - b.shared[i]) / b.gains[i];
      offset += centred - distance;
      magnitude += std::abs(centred) + distance - b.shared[0] * b.shared[0] / (4 * b.shared[1]);
    }
    round_weights(own, k, *this);
    // An infinite offset sends the Gaussian to every shortlist.
    const float bound = offset + Ranker::kFloatError * magnitude;
    const bool is_usable = longest > 1 && std::isfinite(bound) && std::isfinite(gaussians[k].slack);
    gaussians[k].offset = is_usable ? bound : INFINITY;
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
