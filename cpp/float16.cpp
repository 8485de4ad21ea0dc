#include "float16.h"

#include "simd_float16.h"

namespace fisherkit::FISHERKIT_LEVEL {

void narrow(const float* floats, Index count, uint16_t* out) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, narrow_lanes(load(floats + i)));
  if (i == count) return;
  const Halves rest = narrow_lanes(load_first(floats + i, count - i));
  std::memcpy(out + i, &rest, (count - i) * sizeof(uint16_t));
}

void widen(const uint16_t* halves, Index count, float* out) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, widen_lanes(load<Halves>(halves + i)));
  if (i == count) return;
  Halves rest{};
  std::memcpy(&rest, halves + i, (count - i) * sizeof(uint16_t));
  store_first(out + i, widen_lanes(rest), count - i);
}

}  // namespace fisherkit::FISHERKIT_LEVEL
