#include "warp.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

typedef double Pairs __attribute__((vector_size(4 * kLanes)));

template <int Second>
struct EveryOther {
  static constexpr int at(int lane) { return 2 * lane + Second; }
};

// Two neighbouring floats at each of the places.
template <int... Lane>
inline Floats pairs_at(const float* row, const int32_t* places,
                       std::integer_sequence<int, Lane...>) {
  return (Floats)Pairs{load<double>(row + places[Lane])...};
}

// Between the value at each of kLanes places and the next.
inline Floats blend(const float* row, const int32_t* places, Floats share) {
  constexpr auto kHalf = std::make_integer_sequence<int, kLanes / 2>();
  const Floats a = pairs_at(row, places, kHalf), b = pairs_at(row, places + kLanes / 2, kHalf);
  const Floats left = shuffle<EveryOther<0>>(a, b);
  return left + share * (shuffle<EveryOther<1>>(a, b) - left);
}

// A coordinate as the pixel before it, and its share of the way to the next.
struct Place {
  Ints first;
  Floats share;

  Place(Floats at, Index size) {
    const Floats last = splat(size - 1);
    at = max(last - abs(last - abs(at)), Floats{});
    first = truncate(min(at, last - 1));
    share = at - to_floats(first);
  }
};

}  // namespace

void warp(const float* planes, Index bands, Index height, Index width, const float* matrix,
          Index side, float* out) {
  int32_t corners[kLanes];
  for (Index y = 0; y < side; ++y) {
    for (Index x = 0; x < side; x += kLanes) {
      const Floats columns = to_floats(lane_indices() + int32_t(x));
      const Place down(matrix[0] * y + matrix[1] * columns + matrix[2], height);
      const Place across(matrix[3] * y + matrix[4] * columns + matrix[5], width);
      store(corners, down.first * int32_t(width) + across.first);
      for (Index band = 0; band < bands; ++band) {
        const float* const plane = planes + band * height * width;
        const Floats above = blend(plane, corners, across.share);
        const Floats below = blend(plane + width, corners, across.share);
        store_first(out + (band * side + y) * side + x, above + down.share * (below - above),
                    side - x);
      }
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
