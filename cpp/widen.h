// float16 to float32, which NumPy does one value at a time.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

void widen(const uint16_t* halves, Index count, float* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
