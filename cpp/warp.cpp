#include "warp.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

typedef float Pair __attribute__((vector_size(8)));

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
  constexpr Index kStrip = 64;  // columns. The source's rows that they cross stay in the cache.
  int32_t corners[kStrip];
  float downs[kStrip], acrosses[kStrip];
  for (Index left = 0; left < side; left += kStrip) {
    for (Index y = 0; y < side; ++y) {
      for (int x = 0; x < kStrip; x += kLanes) {
        const Floats columns = to_floats(lane_indices() + int32_t(left + x));
        const Place down(matrix[0] * y + matrix[1] * columns + matrix[2], height);
        const Place across(matrix[3] * y + matrix[4] * columns + matrix[5], width);
        store(corners + x, down.first * int32_t(width) + across.first);
        store(downs + x, down.share);
        store(acrosses + x, across.share);
      }
      for (Index band = 0; band < bands; ++band) {
        const float* const plane = planes + band * height * width;
        float* const row = out + (band * side + y) * side + left;
        for (Index x = 0; x < std::min(kStrip, side - left); ++x) {
          const Pair above = load<Pair>(plane + corners[x]);
          const Pair pair = above + downs[x] * (load<Pair>(plane + corners[x] + width) - above);
          row[x] = pair[0] + acrosses[x] * (pair[1] - pair[0]);
        }
      }
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
