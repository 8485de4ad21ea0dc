#include "fisher.h"

#include <numeric>

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

double absolute_sum(const float* values, Index length) {
  constexpr Index kRun = 256;  // summed in float32
  double total = 0;
  for (Index first = 0; first < length; first += kRun) {
    Floats sums{};
    for (Index i = first; i < std::min(first + kRun, length); i += kLanes) {
      sums += abs(load_first(values + i, length - i));
    }
    total += sum_lanes(sums)[0];
  }
  return total;
}

}  // namespace

void fisher_gradients(const double* weights, const float* counts, const float* moments,
                      Index n_components, Index n_features, float* __restrict out) {
  const double total = std::accumulate(counts, counts + n_components, 0.0);
  const Index half = n_components * n_features;
  for (Index k = 0; k < n_components; ++k) {
    const float scale = 1 / ((total > 0 ? total : 1) * std::sqrt(weights[k])), count = counts[k];
    for (Index i = k * n_features; i < (k + 1) * n_features; ++i) {
      out[i] = moments[i] * scale;
      out[half + i] = (moments[half + i] - count) * (scale * float(M_SQRT1_2));
    }
  }
}

void root_and_normalise(const float* vector, Index n_blocks, Index length, double softening,
                        float* out) {
  // The squared length after the root is the L1 norm before it.
  std::vector<double> squares(n_blocks), gains(n_blocks);
  for (Index b = 0; b < n_blocks; ++b) squares[b] = absolute_sum(vector + b * length, length);
  const double floor = softening / n_blocks * std::accumulate(squares.begin(), squares.end(), 0.0);
  for (Index b = 0; b < n_blocks; ++b) gains[b] = floor > 0 ? 1 / (squares[b] + floor) : 1;
  const double total = std::inner_product(squares.begin(), squares.end(), gains.begin(), 0.0);
  for (Index b = 0; b < n_blocks; ++b, vector += length, out += length) {
    const float gain = std::sqrt(gains[b] / (total > 0 ? total : 1));
    for (Index i = 0; i < length; i += kLanes) {
      const Floats values = load_first(vector + i, length - i);
      store_first(out + i, with_sign(sqrt(abs(values)) * gain, values), length - i);
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
