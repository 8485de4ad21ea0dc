// The last layers of a class map, which see each pixel's own values beside its cells'.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// A pixel's hidden units are the bilinear blend of the four nearest cells, plus its inputs times
// `by_input` (inputs, depth), rectified. Its scores are those · by_unit[:-1] + by_unit[-1].
struct PixelHead {
  const float *by_input, *by_unit;
  Index n_inputs, depth, n_classes;
};

// `cells` (rows + 2, columns + 2, depth) has a margin of one around each of the `inputs`, a plane
// (rows · cell, columns · cell) whose rows lie `stride` apart. Writes each pixel's best class,
// counted from 1, and unless `probabilities` is null the softmax of its scores, as planes.
void classify_pixels(const PixelHead& head, const float* cells, Index rows, Index columns,
                     Index cell, const float* const* inputs, Index stride, uint8_t* classes,
                     float* probabilities);

}  // namespace fisherkit::FISHERKIT_LEVEL
