#include "colour.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

struct Moments {
  Floats mean, variance;
};

// Of `count` vectors that lie `stride` apart. Centre first: E[x²] − E[x]² cancels in float32.
inline Moments moments(const float* values, Index count, Index stride) {
  const float share = 1.0f / count;
  Floats sum = load(values), squares{};
  for (Index i = 1; i < count; ++i) sum += load(values + i * stride);
  const Floats mean = sum * share;
  for (Index i = 0; i < count; ++i) {
    const Floats deviation = load(values + i * stride) - mean;
    squares += deviation * deviation;
  }
  return {mean, squares * share};
}

// kCell is the side of a cell where that is known when compiling, else 0.
template <int kCell>
class CellMoments {
 public:
  CellMoments(const float* planes, Index bands, const PatchGrid& grid)
      : planes_(planes),
        bands_(bands),
        grid_(grid),
        means_(round_up(grid.width, kLanes) + grid.cell),
        variances_(means_.size()),
        pairs_(2 * means_.size()),
        narrow_(grid.cell * kLanes) {}

  // A cell's variance is the variance of its columns' means plus the mean of their variances.
  void operator()(Index row, float* cells) {
    const Index width = grid_.width, cell = kCell ? kCell : grid_.cell, pitch = grid_.pitch();
    const Index depth = 2 * bands_, columns = grid_.cells_along(width);
    float *const means = means_.data(), *const variances = variances_.data();
    float* const pairs = pairs_.data();
    for (Index band = 0; band < bands_; ++band) {
      const float* top = planes_ + (band * grid_.height + row * pitch) * width;
      const Index stride = std::max<Index>(width, kLanes);
      if (width < kLanes) {
        for (Index y = 0; y < cell; ++y) std::copy_n(top + y * width, width, &narrow_[y * kLanes]);
        top = narrow_.data();
      }
      for (Index x = 0; x < width; x += kLanes) {
        // The last vector overlaps the one before, so that nothing is read past a row's end.
        const Index left = std::min(x, stride - kLanes);
        const Moments column = moments(top + left, cell, stride);
        store(means + left, column.mean);
        store(variances + left, column.variance);
      }
      for (Index x = 0; x < width; x += kLanes) {
        const Moments across = moments(means + x, cell, 1);
        Floats within = load(variances + x);
        for (Index i = 1; i < cell; ++i) within += load(variances + x + i);
        const Floats deviation = sqrt(across.variance + within * (1.0f / cell));
        store(pairs + 2 * x, shuffle<Alternate<false>>(across.mean, deviation));
        store(pairs + 2 * x + kLanes, shuffle<Alternate<true>>(across.mean, deviation));
      }
#pragma GCC unroll 4
      for (Index column = 0; column < columns; ++column) {
        std::memcpy(cells + column * depth + 2 * band, pairs + 2 * column * pitch,
                    2 * sizeof(float));
      }
    }
  }

 private:
  const float* planes_;
  Index bands_;
  PatchGrid grid_;
  Buffer<float> means_, variances_, pairs_, narrow_;
};

}  // namespace

void colour_statistics(const float* planes, Index bands, const PatchGrid& grid,
                       const DescriptorSink& sink) {
  if (grid.n_patches() == 0) return;
  const CellRows rows = grid.cell == 6 ? CellRows(CellMoments<6>(planes, bands, grid))
                                       : CellRows(CellMoments<0>(planes, bands, grid));
  gather_patches(rows, 2 * bands, grid, nullptr, sink);
}

}  // namespace fisherkit::FISHERKIT_LEVEL
