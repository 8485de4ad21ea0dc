#include "sift.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr float kClip = 0.2f, kTiny = 1e-30f;
constexpr int kVectors = kSiftLength / kLanes;

// The angle of (x, y) in eighths of a turn, from 0 to 8.
Floats eighth_turns(Floats x, Floats y) {
  const Floats ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + kTiny), square = ratio * ratio;
  Floats series = splat(0.0208351f);  // arctangent on [0, 1], to 1e-5
  for (float coefficient : {-0.0851330f, 0.1801410f, -0.3302995f, 0.9998660f}) {
    series = series * square + coefficient;
  }
  Floats angle = series * ratio * float(4 / M_PI);
  angle = abs(y) > abs(x) ? 2 - angle : angle;
  angle = x < 0 ? 4 - angle : angle;
  return y < 0 ? 8 - angle : angle;
}

// Turns one image row at a time into orientation histograms, filtered along the row.
class RowHistograms {
 public:
  RowHistograms(const float* grey, const PatchGrid& grid, const std::vector<float>& triangle)
      : grey_(grey),
        grid_(grid),
        triangle_(triangle),
        dx_(round_up(grid.width, kLanes)),
        dy_(dx_.size()),
        bins_(dx_.size()),
        pixels_((grid.width + 2 * grid.cell) * kOrientations) {}

  void compute(Index y, float* out) {
    differentiate(y);
    share_between_orientations();
    const Index columns = grid_.cells_along(grid_.width), taps = triangle_.size();
    const Index stride = grid_.pitch() * kOrientations;
    const float* window = &pixels_[(grid_.cell / 2 + 1) * kOrientations];
    for (Index column = 0; column < columns; ++column, window += stride) {
      Floats8 sum = load<Floats8>(window + taps / 2 * kOrientations);
      for (Index t = 0; t < taps / 2; ++t) {
        sum += triangle_[t] * (load<Floats8>(window + t * kOrientations) +
                               load<Floats8>(window + (taps - 1 - t) * kOrientations));
      }
      store(out + column * kOrientations, sum);
    }
  }

 private:
  // Central differences, one-sided at the borders.
  void differentiate(Index y) {
    const Index width = grid_.width;
    const Index above = std::max<Index>(y - 1, 0), below = std::min(y + 1, grid_.height - 1);
    const float *row = grey_ + y * width, *up = grey_ + above * width,
                *down = grey_ + below * width;
    const float per_row = 1.0f / (below - above);
    for (Index x = 0; x < width; ++x) dy_[x] = per_row * (down[x] - up[x]);
    for (Index x = 1; x < width - 1; ++x) dx_[x] = 0.5f * (row[x + 1] - row[x - 1]);
    dx_[0] = row[1] - row[0];
    dx_[width - 1] = row[width - 1] - row[width - 2];
  }

  // Fills pixels_, with a cell's width of replicated border on each side.
  void share_between_orientations() {
    const Index width = grid_.width;
    float *lower = dx_.data(), *upper = dy_.data();
    for (Index x = 0; x < width; x += kLanes) {
      const Floats dx = load(&dx_[x]), dy = load(&dy_[x]);
      const Floats angle = eighth_turns(dx, dy), magnitude = sqrt(dx * dx + dy * dy);
      const Ints bin = truncate(angle);
      const Floats share = (angle - to_floats(bin)) * magnitude;
      store(&bins_[x], bin & 7);
      store(lower + x, magnitude - share);
      store(upper + x, share);
    }
    std::fill(pixels_.begin(), pixels_.end(), 0.0f);
    float* pixels = &pixels_[grid_.cell * kOrientations];
    for (Index x = 0; x < width; ++x) {
      pixels[x * kOrientations + bins_[x]] = lower[x];
      pixels[x * kOrientations + ((bins_[x] + 1) & 7)] = upper[x];
    }
    float* last = pixels + (width - 1) * kOrientations;
    for (Index x = 1; x <= grid_.cell; ++x) {
      store(pixels - x * kOrientations, load<Floats8>(pixels));
      store(last + x * kOrientations, load<Floats8>(last));
    }
  }

  const float* grey_;
  const PatchGrid& grid_;
  const std::vector<float>& triangle_;
  Buffer<float> dx_, dy_;
  Buffer<int32_t> bins_;
  Buffer<float> pixels_;
};

// Each cell is a triangular filter, 2·cell − 1 wide, around the cell's centre.
void pool_cells(const float* grey, const PatchGrid& grid, float* cells) {
  const Index taps = 2 * grid.cell - 1;
  std::vector<float> triangle(taps);
  for (Index t = 0; t < taps; ++t) triangle[t] = 1 - std::abs(t + 1.0f - grid.cell) / grid.cell;

  const Index length = grid.cells_along(grid.width) * kOrientations;
  const Index padded = round_up(length, kLanes);
  RowHistograms histograms(grey, grid, triangle);
  Buffer<float> recent(taps * padded);  // image row y is at y mod taps
  std::vector<const float*> rows(taps);
  Index next = 0;
  for (Index row = 0; row < grid.cells_along(grid.height); ++row, cells += length) {
    const Index top = row * grid.pitch() + grid.cell / 2 - taps / 2;
    for (Index t = 0; t < taps; ++t) {
      const Index y = std::clamp<Index>(top + t, 0, grid.height - 1);
      for (; next <= y; ++next) histograms.compute(next, &recent[next % taps * padded]);
      rows[t] = &recent[y % taps * padded];
    }
    for (Index x = 0; x < length; x += kLanes) {
      Floats sum = load(rows[taps / 2] + x);
      for (Index t = 0; t < taps / 2; ++t) {
        sum += triangle[t] * (load(rows[t] + x) + load(rows[taps - 1 - t] + x));
      }
      store_first(cells + x, sum, length - x);
    }
  }
}

// The flat window: each cell is weighted by the mean over it of a Gaussian two cells wide.
Buffer<float> window_weights(Index cell) {
  double means[kCellsPerSide] = {};
  for (Index i = 0; i < kCellsPerSide; ++i) {
    for (Index x = 1 - cell; x < cell; ++x) {
      const double z = (x - cell * (i - 1.5)) / (2 * cell);
      means[i] += std::exp(-z * z / 2) / (2 * cell - 1);
    }
  }
  Buffer<float> weights(kSiftLength);
  for (Index i = 0; i < kSiftLength; ++i) {
    const Index at = i / kOrientations;
    weights[i] = means[at % kCellsPerSide] * means[at / kCellsPerSide];
  }
  return weights;
}

// L2, clip, and then L2 again or, for RootSIFT, L1 and a square root.
void normalise(float* descriptor, const float* window, float min_mass, bool root) {
  Floats values[kVectors], mass{}, energy{};
  for (int v = 0; v < kVectors; ++v) {
    values[v] = load(descriptor + v * kLanes) * load(window + v * kLanes);
    mass += values[v];
    energy += values[v] * values[v];
  }
  const float limit = sum_lanes(mass)[0] < min_mass ? 0 : kClip * std::sqrt(sum_lanes(energy)[0]);
  Floats total{};
  for (int v = 0; v < kVectors; ++v) {
    values[v] = min(values[v], splat(limit));
    total += root ? values[v] : values[v] * values[v];
  }
  const float sum = sum_lanes(total)[0] + kTiny, scale = 1 / (root ? sum : std::sqrt(sum));
  for (int v = 0; v < kVectors; ++v) {
    store(descriptor + v * kLanes, root ? sqrt(values[v] * scale) : values[v] * scale);
  }
}

}  // namespace

void dense_sift(const float* grey, const PatchGrid& grid, float min_contrast, bool root,
                const DescriptorSink& sink) {
  if (grid.n_patches() == 0) return;
  float* cells = cell_map(grid, kOrientations);
  pool_cells(grey, grid, cells);
  const Buffer<float> window = window_weights(grid.cell);
  // Contrast is the descriptor's mass for each pixel between its outermost cell centres.
  const float span = 3 * grid.cell + 1, min_mass = min_contrast * span * span;
  const auto normalise_each = [&](float* descriptors, Index count) {
    for (Index i = 0; i < count; ++i) {
      normalise(descriptors + i * kSiftLength, window.data(), min_mass, root);
    }
  };
  gather_patches(cells, kOrientations, grid, normalise_each, sink);
}

}  // namespace fisherkit::FISHERKIT_LEVEL
