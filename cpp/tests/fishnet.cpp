#include <algorithm>

#include "check.h"
#include "local_fisher.h"
#include "product.h"
#include "windows.h"

namespace fisherkit::tests {
namespace {

Doubles doubles(const FloatValues& values) { return {values.begin(), values.end()}; }

void test_product(Index rows, Index depth, Index columns) {
  const FloatValues left = uniform(rows * depth);
  FloatValues affine = uniform((depth + 1) * columns), found = unwritten(rows * columns);
  multiply(left.data(), affine.data(), &affine[depth * columns], rows, depth, columns,
           found.data());
  expect_near(found, project(doubles(left), depth, affine), 1e-5, "product with an offset");
  multiply(left.data(), affine.data(), nullptr, rows, depth, columns, found.data());
  std::fill(affine.end() - columns, affine.end(), 0.0f);
  expect_near(found, project(doubles(left), depth, affine), 1e-5, "product");
}

// Divides each of the gradients (n, depth) by the root of their floored sum.
void share_root(Doubles& gradients, Index depth) {
  Doubles sums(depth);
  double mean = 0;
  for (std::size_t i = 0; i < gradients.size(); ++i) sums[i % depth] += gradients[i];
  for (double sum : sums) mean += std::abs(sum) / depth;
  for (std::size_t i = 0; mean > 0 && i < gradients.size(); ++i) {
    gradients[i] /= std::sqrt(std::abs(sums[i % depth]) + 0.3 * mean);
  }
}

void test_patches(Index n, Index n_components, Index n_features, Index width, bool shared_root) {
  const Index depth = 2 * n_features;
  const Doubles weights = doubles(uniform(n_components, 0.1, 0.5));
  const Doubles means = doubles(uniform(n_components * n_features));
  const Doubles variances = doubles(uniform(means.size(), 2, 5));
  const FloatValues blocks = uniform(n_components * depth * width), x = uniform(n * n_features);
  // About half of the posteriors are kept.
  const FloatValues posteriors = uniform(n * n_components);
  std::vector<int64_t> starts{0};
  std::vector<int32_t> components;
  FloatValues values;
  for (Index i = 0; i < n; ++i) {
    for (Index k = 0; k < n_components; ++k) {
      if (posteriors[i * n_components + k] <= 0) continue;
      components.push_back(k);
      values.push_back(posteriors[i * n_components + k]);
    }
    starts.push_back(values.size());
  }

  Doubles expected(n * width);
  for (Index k = 0; k < n_components; ++k) {
    Doubles gradients(n * depth);
    for (Index i = 0; i < n; ++i) {
      const double p = std::max(posteriors[i * n_components + k], 0.0f) / std::sqrt(weights[k]);
      for (Index d = 0; d < n_features; ++d) {
        const Index at = k * n_features + d;
        const double u = (x[i * n_features + d] - means[at]) / std::sqrt(variances[at]);
        gradients[i * depth + d] = p * u;
        gradients[i * depth + n_features + d] = p * (u * u - 1) / std::sqrt(2);
      }
    }
    if (shared_root) share_root(gradients, depth);
    for (Index i = 0; i < n * width; ++i) {
      for (Index d = 0; d < depth; ++d) {
        expected[i] +=
            gradients[i / width * depth + d] * blocks[(k * depth + d) * width + i % width];
      }
    }
  }
  FloatValues found = unwritten(expected.size());
  project_patches({weights.data(), means.data(), variances.data(), blocks.data(), n_components,
                   n_features, width},
                  x.data(), n, {starts.data(), components.data(), values.data()}, shared_root,
                  found.data());
  expect_near(found, expected, 5e-5, "projected patches");
}

void test_windows(Index height, Index width, Index depth, Index out_depth) {
  const FloatValues features = uniform(height * width * depth);
  const std::vector<int64_t> sizes{1, 3, 7}, rows{0, height / 2, height}, columns{0, 1, width};
  Doubles expected;
  for (Index size : sizes) {
    for (Index row : rows) {
      for (Index column : columns) {
        Doubles stack(4 * depth);
        for (Index y = std::max<Index>(row - size, 0); y < std::min(row + size, height); ++y) {
          for (Index x = std::max<Index>(column - size, 0); x < std::min(column + size, width);
               ++x) {
            const Index window = 2 * (y >= row) + (x >= column);
            for (Index d = 0; d < depth; ++d) {
              stack[window * depth + d] += features[(y * width + x) * depth + d];
            }
          }
        }
        double squares = 0;
        for (double value : stack) squares += value * value;
        for (double value : stack) expected.push_back(value / std::sqrt(squares));
      }
    }
  }
  const Stacks stacks{sizes.data(), rows.data(), columns.data(), 3, 3, 3};
  FloatValues found = unwritten(expected.size());
  stack_windows(features.data(), height, width, depth, stacks, nullptr, 4 * depth, found.data());
  expect_near(found, expected, 1e-6, "stacked windows");
  const FloatValues affine = uniform((4 * depth + 1) * out_depth);
  found = unwritten(27 * out_depth);
  stack_windows(features.data(), height, width, depth, stacks, affine.data(), out_depth,
                found.data());
  expect_near(found, project(expected, 4 * depth, affine), 1e-5, "projected windows");
}

}  // namespace

void test_fishnet() {
  for (Index rows : {0, 1, 7, 16}) {
    for (Index columns : {1, 15, 16, 48, 101, 177}) test_product(rows, 13, columns);
  }
  for (bool shared_root : {false, true}) {
    test_patches(0, 2, 3, 5, shared_root);
    test_patches(1, 7, 1, 1, shared_root);
    test_patches(101, 3, 17, 35, shared_root);
  }
  test_windows(1, 1, 1, 1);
  test_windows(9, 5, 7, 19);
  test_windows(4, 17, 33, 48);
}

}  // namespace fisherkit::tests
