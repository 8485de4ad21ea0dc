#include "resize.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

// Output i is the sum over t < taps of weights[i·taps + t] × input[first[i] + t].
struct Filter {
  Index taps;
  std::vector<Index> first;
  std::vector<float> weights;

  Filter(Index size, Index new_size, float gain) : first(new_size) {
    const double scale = double(size) / new_size, radius = std::max(scale, 1.0);
    taps = size == new_size ? 1 : std::min(size, Index(std::ceil(2 * radius)));
    weights.resize(new_size * taps);
    for (Index i = 0; i < new_size; ++i) {
      const double centre = (i + 0.5) * scale - 0.5;
      first[i] = std::clamp(Index(std::floor(centre - radius)) + 1, Index(0), size - taps);
      const auto triangle = [&](Index t) {
        return std::max(0.0, 1 - std::abs(first[i] + t - centre) / radius);
      };
      double total = 0;
      for (Index t = 0; t < taps; ++t) total += triangle(t);
      for (Index t = 0; t < taps; ++t) weights[i * taps + t] = gain * triangle(t) / total;
    }
  }
};

template <class Pixel>
void blend_rows(const Pixel* __restrict rows, Index length, const float* weights, Index taps,
                float* __restrict out) {
  for (Index x = 0; x < length; ++x) out[x] = weights[0] * rows[x];
  for (Index t = 1; t < taps; ++t) {
    for (Index x = 0; x < length; ++x) out[x] += weights[t] * rows[t * length + x];
  }
}

}  // namespace

// kLanes output rows at a time are transposed, so that the horizontal pass uses whole vectors too.
template <class Pixel>
void resize(const Pixel* pixels, Index height, Index width, Index bands, Index new_height,
            Index new_width, float gain, float* planes) {
  const Filter down(height, new_height, gain), across(width, new_width, 1);
  const Index length = width * bands, padded = round_up(length, kLanes);
  Buffer<float> rows(kLanes * padded), columns(padded * kLanes);
  for (Index top = 0; top < new_height; top += kLanes) {
    const Index n_rows = std::min<Index>(kLanes, new_height - top);
    for (Index r = 0; r < n_rows; ++r) {
      blend_rows(pixels + down.first[top + r] * length, length,
                 &down.weights[(top + r) * down.taps], down.taps, &rows[r * padded]);
    }
    Floats block[kLanes];
    for (Index x = 0; x < padded; x += kLanes) {
      for (int r = 0; r < kLanes; ++r) block[r] = load(&rows[r * padded + x]);
      transpose(block);
      for (int c = 0; c < kLanes; ++c) store(&columns[(x + c) * kLanes], block[c]);
    }
    for (Index band = 0; band < bands; ++band) {
      for (Index left = 0; left < new_width; left += kLanes) {
        for (int c = 0; c < kLanes; ++c) {
          const Index x = std::min(left + c, new_width - 1);
          const float* column = &columns[(across.first[x] * bands + band) * kLanes];
          Floats sum{};
          for (Index t = 0; t < across.taps; ++t) {
            sum += across.weights[x * across.taps + t] * load(column + t * bands * kLanes);
          }
          block[c] = sum;
        }
        transpose(block);
        float* out = planes + (band * new_height + top) * new_width + left;
        for (Index r = 0; r < n_rows; ++r) {
          store_first(out + r * new_width, block[r], new_width - left);
        }
      }
    }
  }
}

template void resize(const uint8_t*, Index, Index, Index, Index, Index, float, float*);
template void resize(const uint16_t*, Index, Index, Index, Index, Index, float, float*);
template void resize(const float*, Index, Index, Index, Index, Index, float, float*);

}  // namespace fisherkit::FISHERKIT_LEVEL
