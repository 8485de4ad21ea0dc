#include "patches.h"

#include "product.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

// Few enough patches to stay in the first-level cache until they are projected.
constexpr Index kBatch = 16;
// Cells are copied this many floats at a time; what a copy adds too much, the next overwrites.
constexpr Index kCopy = 8;

}  // namespace

float* cell_map(const PatchGrid& grid, Index depth) {
  thread_local Buffer<float> cells;
  const std::size_t size = grid.cells_along(grid.height) * grid.cells_along(grid.width) * depth;
  if (cells.size() < size + kCopy) cells.resize(size + kCopy);
  return cells.data();
}

void gather_patches(const float* cells, Index depth, const PatchGrid& grid,
                    const Normaliser& normalise, const DescriptorSink& sink) {
  const Index length = kCellsPerSide * kCellsPerSide * depth, n = grid.n_patches();
  const Index columns = grid.patches_along(grid.width);
  const Index map_row = grid.cells_along(grid.width) * depth;
  const Index per_step = grid.step / grid.pitch(), per_cell = grid.cell / grid.pitch();
  Buffer<float> batch(kBatch * length + kCopy);
  Index row = 0, column = 0;
  for (Index first = 0; first < n; first += kBatch) {
    const Index count = std::min(kBatch, n - first);
    float* target = batch.data();
    for (Index i = 0; i < count; ++i) {
      const float* corner = cells + per_step * (row * map_row + column * depth);
      for (Index y = 0; y < kCellsPerSide; ++y) {
        for (Index x = 0; x < kCellsPerSide; ++x, target += depth) {
          const float* cell = corner + per_cell * (y * map_row + x * depth);
          store(target, load<Floats8>(cell));
          for (Index v = kCopy; v < depth; v += kCopy) store(target + v, load<Floats8>(cell + v));
        }
      }
      if (++column == columns) column = 0, ++row;
    }
    if (normalise) normalise(batch.data(), count);
    float* out = sink.out + first * sink.width;
    if (sink.matrix) {
      multiply(batch.data(), sink.matrix, sink.offset, count, length, sink.width, out);
    } else {
      std::copy_n(batch.data(), count * length, out);
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
