// Turned and scaled copies of a picture.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// out(y, x) is the bilinear blend of `planes` (bands, height, width) at matrix · (y, x, 1), where
// `matrix` is (2, 3) and whole numbers are pixels' centres. Beyond its edges the picture is
// mirrored.
void warp(const float* planes, Index bands, Index height, Index width, const float* matrix,
          Index side, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
