#include "colour.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

struct Moments {
  Floats mean, variance;
};

// Of `count` vectors that lie `stride` apart. Centre first: E[x²] − E[x]² cancels in float32.
Moments moments(const float* values, Index count, Index stride) {
  const float share = 1.0f / count;
  Floats sum{}, squares{};
  for (Index i = 0; i < count; ++i) sum += load(values + i * stride);
  const Floats mean = sum * share;
  for (Index i = 0; i < count; ++i) {
    const Floats deviation = load(values + i * stride) - mean;
    squares += deviation * deviation;
  }
  return {mean, squares * share};
}

}  // namespace

// A cell's variance is the variance of its columns' means plus the mean of their variances.
void colour_statistics(const float* planes, Index bands, const PatchGrid& grid,
                       const DescriptorSink& sink) {
  if (grid.n_patches() == 0) return;
  const Index depth = 2 * bands, width = grid.width, cell = grid.cell, pitch = grid.pitch();
  const Index rows = grid.cells_along(grid.height), columns = grid.cells_along(width);
  const Index padded = round_up(width, kLanes) + cell;
  Buffer<float> means(padded), variances(padded), deviations(padded), narrow(cell * kLanes);
  float* cells = cell_map(grid, depth);
  for (Index row = 0; row < rows; ++row) {
    for (Index band = 0; band < bands; ++band) {
      const float* top = planes + (band * grid.height + row * pitch) * width;
      for (Index x = 0; x < width; x += kLanes) {
        // The last vector overlaps the one before, so that nothing is read past a row's end.
        const Index left = std::max<Index>(std::min(x, width - kLanes), 0);
        if (width < kLanes) {
          for (Index y = 0; y < cell; ++y) std::copy_n(top + y * width, width, &narrow[y * kLanes]);
        }
        const Moments column = width < kLanes ? moments(narrow.data(), cell, kLanes)
                                              : moments(top + left, cell, width);
        store(&means[left], column.mean);
        store(&variances[left], column.variance);
      }
      for (Index x = 0; x < width; x += kLanes) {
        const Moments across = moments(&means[x], cell, 1);
        Floats within{};
        for (Index i = 0; i < cell; ++i) within += load(&variances[x + i]);
        store(&means[x], across.mean);
        store(&deviations[x], sqrt(across.variance + within * (1.0f / cell)));
      }
      float* out = cells + row * columns * depth + 2 * band;
      for (Index column = 0; column < columns; ++column, out += depth) {
        out[0] = means[column * pitch];
        out[1] = deviations[column * pitch];
      }
    }
  }
  gather_patches(cells, depth, grid, nullptr, sink);
}

}  // namespace fisherkit::FISHERKIT_LEVEL
