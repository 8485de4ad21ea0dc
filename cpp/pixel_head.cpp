#include "pixel_head.h"

#include "patches.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

typedef uint8_t Bytes __attribute__((vector_size(kLanes)));

// A pixel lies `share` of the way from the centre of cell `first` to that of the next.
struct Between {
  Index first;
  float share;

  Between(Index pixel, Index cell)
      : first((pixel + cell / 2) / cell), share(((pixel + cell / 2) % cell + 0.5f) / cell) {}
};

// A row of cells at the width of its pixels: (vectors of pixels, depth, kLanes).
void widen_row(const float* cells, const std::vector<Between>& pixels, Index depth, float* out) {
  for (std::size_t x = 0; x < pixels.size(); x += kLanes) {
    for (Index d = 0; d < depth; d += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        const float* const left = cells + pixels[x + lane].first * depth + d;
        square[lane] = load(left) + pixels[x + lane].share * (load(left + depth) - load(left));
      }
      transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane, out += kLanes) store(out, square[lane]);
    }
  }
}

}  // namespace

void classify_pixels(const PixelHead& head, const float* cells, Index rows, Index columns,
                     Index cell, const float* const* inputs, Index stride, uint8_t* classes,
                     float* probabilities) {
  constexpr int kTogether = 8;  // hidden units that are held in registers
  const auto [by_input, by_unit, n_inputs, depth, n_classes] = head;
  const Index width = columns * cell, area = rows * cell * width;
  std::vector<Between> across;
  for (Index x = 0; x < round_up(width, kLanes); ++x) {
    across.emplace_back(std::min(x, width - 1), cell);
  }
  RecentRows widened(2, across.size() * depth);
  const auto widen = [&, depth = depth](Index row, float* out) {
    widen_row(cells + row * (columns + 2) * depth, across, depth, out);
  };
  Buffer<float> room(n_classes * kLanes);
  float* const scores = room.data();

  for (Index y = 0; y < rows * cell; ++y) {
    const Between down(y, cell);
    const float *above = widened.get(down.first, widen),
                *below = widened.get(down.first + 1, widen);
    for (Index x = 0; x < width; x += kLanes) {
      const Index pixel = y * width + x, count = width - x;
      for (Index c = 0; c < n_classes; ++c) {
        store(scores + c * kLanes, splat(by_unit[depth * n_classes + c]));
      }
      for (Index d = 0; d < depth; d += kTogether) {
        Floats units[kTogether];
#pragma GCC unroll 8
        for (int u = 0; u < kTogether; ++u, above += kLanes, below += kLanes) {
          units[u] = load(above) + down.share * (load(below) - load(above));
        }
        for (Index i = 0; i < n_inputs; ++i) {
          const Floats values = load_first(inputs[i] + y * stride + x, count);
#pragma GCC unroll 8
          for (int u = 0; u < kTogether; ++u) units[u] += by_input[i * depth + d + u] * values;
        }
#pragma GCC unroll 8
        for (int u = 0; u < kTogether; ++u) units[u] = max(units[u], Floats{});
        for (Index c = 0; c < n_classes; ++c) {
          Floats sum = load(scores + c * kLanes);
#pragma GCC unroll 8
          for (int u = 0; u < kTogether; ++u) sum += by_unit[(d + u) * n_classes + c] * units[u];
          store(scores + c * kLanes, sum);
        }
      }

      Floats best = load(scores);
      Ints numbers = Ints{} + 1;
      for (int32_t c = 1; c < n_classes; ++c) {
        numbers = load(scores + c * kLanes) > best ? c + 1 : numbers;
        best = max(load(scores + c * kLanes), best);
      }
      const Bytes bytes = __builtin_convertvector(numbers, Bytes);
      count >= kLanes ? store(classes + pixel, bytes)
                      : void(std::memcpy(classes + pixel, &bytes, count));
      if (!probabilities) continue;
      Floats total{};
      for (Index c = 0; c < n_classes; ++c) {
        const Floats term = exp_negative(load(scores + c * kLanes) - best);
        store(scores + c * kLanes, term);
        total += term;
      }
      for (Index c = 0; c < n_classes; ++c) {
        store_first(probabilities + c * area + pixel, load(scores + c * kLanes) / total, count);
      }
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
