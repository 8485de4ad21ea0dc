// Product quantisation: each run of a few columns becomes the number of its nearest centroid.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

constexpr Index kCentroids = 256;

// Vectors are (rows, width), codes (rows, parts) and codebooks (parts, kCentroids, part_width).
// The last part may reach past `width`; the columns that it lacks count as zero.
struct QuantiserShape {
  Index rows, width, parts, part_width;
};

// Lloyd's k-means in each part, starting from the first rows, of which there must be one.
void fit_codebooks(const QuantiserShape& shape, const float* vectors, int rounds, float* codebooks);

void quantise(const QuantiserShape& shape, const float* vectors, const float* codebooks,
              uint8_t* codes);

void dequantise(const QuantiserShape& shape, const uint8_t* codes, const float* codebooks,
                float* vectors);

}  // namespace fisherkit::FISHERKIT_LEVEL
