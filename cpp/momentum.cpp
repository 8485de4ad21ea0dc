#include "momentum.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

// What belongs to a dead unit decays into denormal numbers, which many CPUs handle very slowly.
Floats flush_tiny(Floats values) { return abs(values) < 1e-25f ? Floats{} : values; }

}  // namespace

void momentum_step(const float* gradient, Index count, float rate, float momentum, float decay,
                   float* velocity, float* weights) {
  const auto step = [=](Index at, Index lanes) {
    const Floats old = load_first(weights + at, lanes);
    const Floats slope = load_first(gradient + at, lanes) + decay * old;
    const Floats speed = flush_tiny(momentum * load_first(velocity + at, lanes) + slope);
    store_first(velocity + at, speed, lanes);
    store_first(weights + at, flush_tiny(old - rate * speed), lanes);
  };
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes) step(at, kLanes);
  if (at < count) step(at, count - at);
}

}  // namespace fisherkit::FISHERKIT_LEVEL
