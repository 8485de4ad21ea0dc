#include "windows.h"

#include <memory>

#include "product.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

// In double, since a window is a small difference of large sums.
class IntegralImage {
 public:
  IntegralImage(const float* features, Index height, Index width, Index depth)
      : height_(height),
        width_(width),
        depth_(depth),
        sums_(new double[(height + 1) * (width + 1) * depth]) {
    std::vector<double> along_row(depth);
    std::fill_n(corner(0, 0), (width + 1) * depth, 0.0);
    for (Index row = 1; row <= height; ++row) {
      std::fill(along_row.begin(), along_row.end(), 0.0);
      std::fill_n(corner(row, 0), depth, 0.0);
      for (Index column = 1; column <= width; ++column, features += depth) {
        const double* above = corner(row - 1, column);
        double* sums = corner(row, column);
        for (Index d = 0; d < depth; ++d) {
          along_row[d] += features[d];
          sums[d] = above[d] + along_row[d];
        }
      }
    }
  }

  void sum_window(Index top, Index left, Index size, float* out) const {
    const double *top_left = corner(top, left), *top_right = corner(top, left + size);
    const double* bottom_left = corner(top + size, left);
    const double* bottom_right = corner(top + size, left + size);
    for (Index d = 0; d < depth_; ++d) {
      out[d] = (bottom_right[d] - bottom_left[d]) - (top_right[d] - top_left[d]);
    }
  }

 private:
  double* corner(Index row, Index column) const {
    row = std::clamp<Index>(row, 0, height_);
    column = std::clamp<Index>(column, 0, width_);
    return &sums_[(row * (width_ + 1) + column) * depth_];
  }

  const Index height_, width_, depth_;
  const std::unique_ptr<double[]> sums_;
};

void scale_to_unit_length(float* values, Index length) {
  Floats squares{};
  for (Index d = 0; d < length; d += kLanes) {
    const Floats some = load_first(values + d, length - d);
    squares += some * some;
  }
  const float norm = std::sqrt(sum_lanes(squares)[0]), scale = norm > 0 ? 1 / norm : 0;
  for (Index d = 0; d < length; ++d) values[d] *= scale;
}

}  // namespace

void stack_windows(const float* features, Index height, Index width, Index depth,
                   const Stacks& stacks, const float* projection, Index out_depth, float* out) {
  const IntegralImage integral(features, height, width, depth);
  const Index length = 4 * depth;
  Buffer<float> unprojected(projection ? stacks.n_columns * length : 0);
  for (Index s = 0; s < stacks.n_sizes; ++s) {
    const Index size = stacks.sizes[s];
    for (Index i = 0; i < stacks.n_rows; ++i, out += stacks.n_columns * out_depth) {
      float* stack = projection ? unprojected.data() : out;
      for (Index j = 0; j < stacks.n_columns; ++j, stack += length) {
        for (Index window = 0; window < 4; ++window) {
          integral.sum_window(stacks.rows[i] + (window / 2 - 1) * size,
                              stacks.columns[j] + (window % 2 - 1) * size, size,
                              stack + window * depth);
        }
        scale_to_unit_length(stack, length);
      }
      if (projection) {
        multiply(unprojected.data(), projection, projection + length * out_depth, stacks.n_columns,
                 length, out_depth, out);
      }
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
