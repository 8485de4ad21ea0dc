#include "window_vectors.h"

#include "fisher.h"
#include "product.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

// Windows of a row at a time: the sums of their blocks then stay in the second-level cache.
constexpr Index kColumns = 48;

// Each is summed afresh: a running sum would make a window depend on where its tile begins.
void add_up(const float* const* terms, Index count, Index offset, Index length, float* out) {
  constexpr Index kRun = 4 * kLanes;
  Index i = 0;
  for (; i + kRun <= length; i += kRun) {
    Floats sums[4] = {};
    for (Index t = 0; t < count; ++t) {
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) sums[v] += load(terms[t] + offset + i + v * kLanes);
    }
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) store(out + i + v * kLanes, sums[v]);
  }
  for (; i < length; i += kLanes) {
    Floats sum{};
    for (Index t = 0; t < count; ++t) sum += load_first(terms[t] + offset + i, length - i);
    store_first(out + i, sum, length - i);
  }
}

// `fisher_gradients` of each block in place, without the division by its count. That leaves them
// linear, so a window's is the sum of its blocks', up to the factor that normalising removes.
void to_gradients(const Buffer<float>& scales, const float* counts, Index n_blocks,
                  Index n_features, float* moments) {
  const Index n_components = scales.size(), half = n_components * n_features;
  for (Index block = 0; block < n_blocks; ++block, moments += half) {
    for (Index k = 0; k < n_components; ++k, moments += n_features) {
      const float scale = scales[k], count = *counts++;
      for (Index d = 0; d < n_features; d += kLanes) {
        const Index lanes = n_features - d;
        const Floats second = load_first(moments + half + d, lanes) - count;
        store_first(moments + d, load_first(moments + d, lanes) * scale, lanes);
        store_first(moments + half + d, second * (scale * float(M_SQRT1_2)), lanes);
      }
    }
  }
}

// For a strip of blocks, the sums over the last `span` rows of one of the statistics.
class WindowSums {
 public:
  WindowSums(Index length, Index n_blocks, Index span)
      : length_(length),
        row_length_(n_blocks * length),
        span_(span),
        rows_(span * row_length_),
        columns_(row_length_),
        terms_(span) {}

  float* row(Index number) { return &rows_[number % span_ * row_length_]; }

  void sum_down(Index top) {
    for (Index t = 0; t < span_; ++t) terms_[t] = row(top + t);
    add_up(terms_.data(), span_, 0, row_length_, columns_.data());
    for (Index t = 0; t < span_; ++t) terms_[t] = &columns_[t * length_];
  }

  void sum_across(Index left, float* out) const {
    add_up(terms_.data(), span_, left * length_, length_, out);
  }

 private:
  const Index length_, row_length_, span_;
  Buffer<float> rows_, columns_;
  std::vector<const float*> terms_;
};

}  // namespace

void window_vectors(const Mixture& mixture, const double* weights, float threshold,
                    const float* descriptors, const WindowGrid& grid, const float* projection,
                    Index out_depth, float* out) {
  const Index n_components = mixture.n_components, n_features = mixture.n_features;
  const Index fisher_length = 2 * n_components * n_features, length = fisher_length + n_components;
  const Index stride = grid.stride, span = grid.span, n_columns = grid.windows_along(grid.width);
  const float share = 1.0f / (stride * stride * span * span);
  const Buffer<float> aligned(projection, projection + (projection ? length * out_depth : 0));
  Buffer<float> window(fisher_length), vectors(kColumns * length), scales(n_components);
  for (Index k = 0; k < n_components; ++k) scales[k] = 1 / std::sqrt(weights[k]);

  for (Index left = 0; left < n_columns; left += kColumns) {
    const Index count = std::min(kColumns, n_columns - left), n_blocks = count + span - 1;
    const Index across = n_blocks * stride;
    WindowSums counts(n_components, n_blocks, span), moments(fisher_length, n_blocks, span);
    Buffer<float> patches(stride * across * n_features);
    std::vector<int32_t> blocks(stride * across);
    for (Index i = 0; i < stride * across; ++i) blocks[i] = i % across / stride;

    for (Index row = 0; row < grid.height / stride; ++row) {
      for (Index y = 0; y < stride; ++y) {
        std::copy_n(descriptors + ((row * stride + y) * grid.width + left * stride) * n_features,
                    across * n_features, &patches[y * across * n_features]);
      }
      accumulate_statistics(mixture, patches.data(), stride * across, nullptr, blocks.data(),
                            n_blocks, threshold, counts.row(row), moments.row(row));
      to_gradients(scales, counts.row(row), n_blocks, n_features, moments.row(row));
      const Index top = row - span + 1;
      if (top < 0) continue;
      counts.sum_down(top);
      moments.sum_down(top);
      float* const target = out + (top * n_columns + left) * out_depth;
      for (Index column = 0; column < count; ++column) {
        float* const vector = (projection ? vectors.data() : target) + column * length;
        float* const shares = vector + fisher_length;
        counts.sum_across(column, shares);
        moments.sum_across(column, window.data());
        root_and_normalise(window.data(), 1, fisher_length, 0, vector);
        for (Index k = 0; k < n_components; ++k) shares[k] = std::sqrt(shares[k] * share);
      }
      if (projection) {
        multiply(vectors.data(), aligned.data(), projection + length * out_depth, count, length,
                 out_depth, target);
      }
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
