// Between float16 and float32, which NumPy does one value at a time.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

void widen(const uint16_t* halves, Index count, float* out);

// To the nearest, and of two the even one.
void narrow(const float* floats, Index count, uint16_t* out);

}  // namespace fisherkit::FISHERKIT_LEVEL
