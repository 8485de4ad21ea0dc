// A step of gradient descent with momentum and weight decay, in one pass over memory.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// velocity = momentum · velocity + gradient + decay · weights, then weights −= rate · velocity.
void momentum_step(const float* gradient, Index count, float rate, float momentum, float decay,
                   float* velocity, float* weights);

}  // namespace fisherkit::FISHERKIT_LEVEL
