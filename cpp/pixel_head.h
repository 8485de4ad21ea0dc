// The last layers of a class map, which see each pixel's own values beside its cells'.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// A pixel's hidden units are the bilinear blend of the four nearest cells, plus its bands times
// `by_band` (bands, depth), rectified. Its scores are those · by_unit[:-1] + by_unit[-1].
struct PixelHead {
  const float *by_band, *by_unit;
  Index bands, depth, n_classes;
};

// `cells` (rows + 2, columns + 2, depth) has a margin of one around `planes`, which is
// (bands, rows · cell, columns · cell). Writes each pixel's best class, counted from 1, and unless
// `probabilities` is null the softmax of its scores, as planes.
void classify_pixels(const PixelHead& head, const float* cells, Index rows, Index columns,
                     Index cell, const float* planes, uint8_t* classes, float* probabilities);

}  // namespace fisherkit::FISHERKIT_LEVEL
