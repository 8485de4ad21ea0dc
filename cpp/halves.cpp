#include "halves.h"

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

Halves narrow_lanes(Floats values) {
  const Floats size = min(abs(values), splat(65536.0f));
  const Ints bits = (Ints)size;
  const Ints normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // A sum with ½ has the spacing of float16's subnormals, so the addition does the rounding.
  const Ints magnitude = size < 0x1p-14f ? (Ints)(size + 0.5f) - (126 << 23) : normal;
  const Ints number = values == values ? magnitude : 0x7e00;
  return __builtin_convertvector(number | ((Ints)values >> 16 & 0x8000), Halves);
}

}  // namespace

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
