// The most that an x86 core can compute: independent multiply-adds that never leave the registers.
// Each function returns the number of operations that it made, a multiply-add counting as two.

#if defined(__AVX512F__)
constexpr int kBytes = 64, kChains = 24;
#else
constexpr int kBytes = 32, kChains = 12;
#endif
typedef float Vector __attribute__((vector_size(kBytes)));

template <class Step>
double repeat(long rounds, int bytes_per_value, Step step) {
  Vector sums[kChains] = {};
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Vector& sum : sums) step(sum, Vector{} + 1.0f);
  }
  return 2.0 * rounds * kChains * kBytes / bytes_per_value;
}

extern "C" double float32(long rounds) {
  return repeat(rounds, 4, [](Vector& sum, Vector x) {
    asm volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(x));
  });
}

extern "C" double int8(long rounds) {
  return repeat(rounds, 1, [](Vector& sum, Vector x) {
#if defined(__AVX512VNNI__)
    asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x));
#else
    Vector products;
    asm volatile("vpmaddubsw %2, %2, %1; vpaddw %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(x));
#endif
  });
}

extern "C" double int16(long rounds) {
  return repeat(rounds, 2, [](Vector& sum, Vector x) {
#if defined(__AVX512VNNI__)
    asm volatile("vpdpwssd %1, %1, %0" : "+v"(sum) : "v"(x));
#else
    Vector products;
    asm volatile("vpmaddwd %2, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(x));
#endif
  });
}
