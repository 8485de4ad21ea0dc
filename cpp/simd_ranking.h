// The primitives of the product that ranks Gaussians. Its operands come in pairs, (z, z²) and
// their two weights. x86 multiplies and adds a pair of 16-bit integers in the time of one float,
// so there a pair is two such integers; elsewhere it is two floats.
#pragma once

#include <array>

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {

#if defined(__AVX2__)

constexpr int kPairWords = 1;  // 32-bit words in a pair
using Pairs = Ints;
using PairSums = Ints;

// Both must lie within ±32,767.
inline Pairs make_pairs(Floats first, Floats second) {
  typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
  return (round_to_ints(first) & 0xffff) | (Ints)((Words)round_to_ints(second) << 16);
}

// Pair `index` of those stored, vector after vector, at `pairs`, in every lane.
inline Pairs splat_pair(const int32_t* pairs, Index index) { return pairs[index] - Ints{}; }

inline void add_products(PairSums& sums, Pairs a, Pairs b) {
#if defined(__AVX512VNNI__)
  // With the intrinsic, GCC 12 copies the sums from register to register at every step.
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
  const Ints products = (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(products));
#endif
}

#else

constexpr int kPairWords = 2;
struct Pairs {
  Floats first, second;
};
using PairSums = Floats;

inline Floats to_floats(Floats values) { return values; }
inline Pairs make_pairs(Floats first, Floats second) { return {first, second}; }

inline Pairs splat_pair(const int32_t* pairs, Index index) {
  const int32_t* first = pairs + index + (index & -kLanes);
  return {splat(load<float>(first)), splat(load<float>(first + kLanes))};
}

inline void add_products(PairSums& sums, Pairs a, Pairs b) {
  sums += a.first * b.first;
  sums += a.second * b.second;
}

#endif

// Writes, without a branch, the `indices` of the lanes where `values` is not under `limit` (so
// NaN passes), and returns how many there are. It may write a whole vector.
inline int select_not_under(Floats values, Floats limit, Ints indices, int32_t* out) {
#if defined(__AVX512F__)
  const __mmask16 mask = _mm512_cmp_ps_mask(values, limit, _CMP_NLT_UQ);
  store(out, _mm512_mask_compress_epi32((__m512i)indices, mask, (__m512i)indices));
  return __builtin_popcount(mask);
#elif defined(__AVX2__)
  static constexpr auto kSetBits = [] {
    std::array<std::array<uint8_t, 8>, 256> table{};
    for (int mask = 0; mask < 256; ++mask) {
      for (int bit = 0, count = 0; bit < 8; ++bit) {
        if (mask >> bit & 1) table[mask][count++] = bit;
      }
    }
    return table;
  }();
  const int mask = _mm256_movemask_ps(_mm256_cmp_ps(values, limit, _CMP_NLT_UQ));
  const __m256i lanes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(&kSetBits[mask])));
  store(out, _mm256_permutevar8x32_epi32((__m256i)indices, lanes));
  return __builtin_popcount(mask);
#else
  int count = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    out[count] = indices[lane];
    count += !(values[lane] < limit[lane]);
  }
  return count;
#endif
}

}  // namespace fisherkit::FISHERKIT_LEVEL
