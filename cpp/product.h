// A register-blocked product for the small matrices that kernels apply while data is in cache.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// out (rows, columns) = left (rows, depth) · right (depth, columns) + offset (columns).
// All are row-major and contiguous; `offset` may be null. Fewer columns than a vector holds are
// slow.
void multiply(const float* left, const float* right, const float* offset, Index rows, Index depth,
              Index columns, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
