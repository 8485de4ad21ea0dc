#include "patches.h"

#include "product.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

// Few enough patches to stay in the first-level cache until they are projected.
constexpr Index kBatch = 3 * kLanes;
// Cells are copied this many floats at a time; what a copy adds too much, the next overwrites.
constexpr Index kCopy = 8;

}  // namespace

void gather_patches(const CellRows& cell_rows, Index depth, const PatchGrid& grid,
                    const Normaliser& normalise, const DescriptorSink& sink) {
  const Index length = kCellsPerSide * kCellsPerSide * depth;
  const Index n = sink.chosen ? sink.n_chosen : grid.n_patches();
  const Index columns = grid.patches_along(grid.width);
  const Index per_step = grid.step / grid.pitch(), per_cell = grid.cell / grid.pitch();
  RecentRows map((kCellsPerSide - 1) * per_cell + 1, grid.cells_along(grid.width) * depth);
  const Buffer<float> aligned(sink.matrix, sink.matrix + (sink.matrix ? length * sink.width : 0));
  Buffer<float> batch(kBatch * length + kCopy);
  const float* rows[kCellsPerSide] = {};
  Index row_start = -columns;  // the first patch of the row that `rows` serves
  for (Index first = 0; first < n; first += kBatch) {
    const Index count = std::min(kBatch, n - first);
    float* target = batch.data();
    for (Index i = first; i < first + count; ++i) {
      const Index patch = sink.chosen ? sink.chosen[i] : i;
      if (patch < row_start || patch >= row_start + columns) {
        row_start = patch - patch % columns;
        for (Index y = 0; y < kCellsPerSide; ++y) {
          rows[y] = map.get(patch / columns * per_step + y * per_cell, cell_rows);
        }
      }
      const Index left = (patch - row_start) * per_step * depth;
      const auto copy = [&](Index size) {
        for (Index y = 0; y < kCellsPerSide; ++y) {
          const float* cell = rows[y] + left;
          for (Index x = 0; x < kCellsPerSide; ++x, target += depth, cell += per_cell * depth) {
            for (Index v = 0; v < size; v += kCopy) store(target + v, load<Floats8>(cell + v));
          }
        }
      };
      depth <= kCopy ? copy(kCopy) : copy(depth);  // the usual size is known when compiling
    }
    if (normalise) normalise(batch.data(), count);
    float* out = sink.out + first * sink.width;
    if (sink.matrix) {
      multiply(batch.data(), aligned.data(), sink.offset, count, length, sink.width, out);
    } else {
      std::copy_n(batch.data(), count * length, out);
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
