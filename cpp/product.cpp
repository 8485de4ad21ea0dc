#include "product.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr int kTileRows = kRegisters == 32 ? 4 : 6;
constexpr int kTileVectors = kRegisters == 32 ? 5 : 2;

struct Operands {
  const float *left, *right, *offset;
  Index depth, columns;
  float* out;
};

template <int Rows, int Vectors>
void multiply_tile(const Operands& o, Index row, Index column) {
  Floats sums[Rows][Vectors];
  for (int v = 0; v < Vectors; ++v) {
    const Floats start = o.offset ? load(o.offset + column + v * kLanes) : Floats{};
    for (int r = 0; r < Rows; ++r) sums[r][v] = start;
  }
  const float* left = o.left + row * o.depth;
  const float* right = o.right + column;
#pragma GCC unroll 2
  for (Index d = 0; d < o.depth; ++d, right += o.columns) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] += left[r * o.depth + d] * load(right + v * kLanes);
      }
    }
  }
  float* out = o.out + row * o.columns + column;
  const Index stride = o.columns;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) store(out + r * stride + v * kLanes, sums[r][v]);
  }
}

// Takes the widest tiles that fit from `column` on, then narrower ones.
template <int Vectors>
void multiply_columns(const Operands& o, Index rows, Index column) {
  for (; column + Vectors * kLanes <= o.columns; column += Vectors * kLanes) {
    Index row = 0;
    if constexpr (Vectors <= kRegisters / 16) {  // fewer sums would wait for each other
      for (; row + 8 <= rows; row += 8) multiply_tile<8, Vectors>(o, row, column);
    }
    for (; row + kTileRows <= rows; row += kTileRows) {
      multiply_tile<kTileRows, Vectors>(o, row, column);
    }
    for (; row + 2 <= rows; row += 2) multiply_tile<2, Vectors>(o, row, column);
    if (row < rows) multiply_tile<1, Vectors>(o, row, column);
  }
  if constexpr (Vectors > 1) multiply_columns<Vectors - 1>(o, rows, column);
}

}  // namespace

void multiply(const float* left, const float* right, const float* offset, Index rows, Index depth,
              Index columns, float* out) {
  const Operands operands{left, right, offset, depth, columns, out};
  if (columns >= kLanes) {
    multiply_columns<kTileVectors>(operands, rows, 0);
    // The last vector overlaps the one before it, and gives those columns again.
    if (columns % kLanes) multiply_columns<1>(operands, rows, columns - kLanes);
    return;
  }
  for (Index column = 0; column < columns; ++column) {
    for (Index row = 0; row < rows; ++row) {
      float sum = offset ? offset[column] : 0;
      for (Index d = 0; d < depth; ++d) sum += left[row * depth + d] * right[d * columns + column];
      out[row * columns + column] = sum;
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
