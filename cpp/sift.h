// Dense SIFT with a flat window, in VLFeat's conventions.
#pragma once

#include "patches.h"

namespace fisherkit::FISHERKIT_LEVEL {

constexpr Index kOrientations = 8;
constexpr Index kSiftLength = kCellsPerSide * kCellsPerSide * kOrientations;

// grey is (height, width). A patch whose contrast is under `min_contrast` gives zeros.
// With `root`, descriptors are RootSIFT: L1, then a square root.
void dense_sift(const float* grey, const PatchGrid& grid, float min_contrast, bool root,
                const DescriptorSink& sink);

}  // namespace fisherkit::FISHERKIT_LEVEL
