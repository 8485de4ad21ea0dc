#include "widen.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));

Floats widen_lanes(Halves halves) {
  const Ints bits = __builtin_convertvector(halves, Ints), magnitude = bits & 0x7fff;
  const Ints rebiased = (magnitude << 13) + ((127 - 15) << 23);
  const Ints normal = magnitude >= 0x7c00 ? rebiased | 0x7f800000 : rebiased;
  const Floats value = magnitude < 0x400 ? to_floats(magnitude) * 0x1p-24f : (Floats)normal;
  return bits > 0x7fff ? -value : value;
}

}  // namespace

void widen(const uint16_t* halves, Index count, float* out) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, widen_lanes(load<Halves>(halves + i)));
  if (i == count) return;
  Halves rest{};
  std::memcpy(&rest, halves + i, (count - i) * sizeof(uint16_t));
  store_first(out + i, widen_lanes(rest), count - i);
}

}  // namespace fisherkit::FISHERKIT_LEVEL
