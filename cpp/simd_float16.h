// Vectors of float16, to and from float32.
#pragma once

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {

typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));

inline Floats widen_lanes(Halves halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, (__m256i)halves);
#elif defined(__F16C__)
  return _mm256_cvtph_ps((__m128i)halves);
#elif defined(__aarch64__)
  return vcvt_f32_f16((float16x4_t)halves);
#else
  const Ints bits = __builtin_convertvector(halves, Ints), magnitude = bits & 0x7fff;
  const Ints rebiased = (magnitude << 13) + ((127 - 15) << 23);
  const Ints normal = magnitude >= 0x7c00 ? rebiased | 0x7f800000 : rebiased;
  const Floats value = magnitude < 0x400 ? to_floats(magnitude) * 0x1p-24f : (Floats)normal;
  return bits > 0x7fff ? -value : value;
#endif
}

inline Halves narrow_lanes(Floats values) {
#if defined(__AVX512F__)
  return (Halves)_mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__F16C__)
  return (Halves)_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__aarch64__)
  return (Halves)vcvt_f16_f32(values);
#else
  const Floats size = min(abs(values), splat(65536.0f));
  const Ints bits = (Ints)size;
  const Ints normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // A sum with ½ has the spacing of float16's subnormals, so the addition does the rounding.
  const Ints magnitude = size < 0x1p-14f ? (Ints)(size + 0.5f) - (126 << 23) : normal;
  const Ints number = values == values ? magnitude : 0x7e00;
  return __builtin_convertvector(number | ((Ints)values >> 16 & 0x8000), Halves);
#endif
}

}  // namespace fisherkit::FISHERKIT_LEVEL
