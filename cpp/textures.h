// A short description of each cell of an image, which a change of exposure leaves as it is.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

constexpr Index kGreyTextures = 14;
constexpr float kDarkness = 0.15f, kLeastTexture = 0.002f;

constexpr Index texture_length(Index bands) { return round_up(kGreyTextures + bands - 1, 16); }

// planes is (bands, height, width), in whole cells, and out (rows, columns, texture_length).
// With grey the mean of the bands, and the edge repeated beyond the image, a cell takes the mean
// of:
//   0–3    the positive and negative parts of grey's central difference across, then down
//   4–11   those of its second difference across, down, down to the right and down to the left
//   12     the size of its central difference down to the right
//   13     `brightness`, which is the whole image's
//   14…    each band but the last; then zeros
// A mean x becomes √(x / (the cell's grey + kDarkness · brightness) + kLeastTexture), with negative
// means taken as zero. Last, neighbouring cells are blended by ¼, ½, ¼ along both axes.
void cell_textures(const float* planes, Index bands, Index height, Index width, Index cell,
                   float brightness, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
