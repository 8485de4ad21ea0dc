// Local colour statistics: the mean and standard deviation of each band in each cell.
#pragma once

#include "patches.h"

namespace fisherkit::FISHERKIT_LEVEL {

// planes is (bands, height, width). A cell holds mean, deviation, mean, … band by band.
void colour_statistics(const float* planes, Index bands, const PatchGrid& grid,
                       const DescriptorSink& sink);

}  // namespace fisherkit::FISHERKIT_LEVEL
