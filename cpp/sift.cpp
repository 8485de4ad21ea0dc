#include "sift.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr float kClip = 0.2f, kTiny = 1e-30f;
constexpr int kVectors = kSiftLength / kLanes;

// The angle of a slope from 0 to 1, in eighths of a turn, to 1e-5.
inline Floats eighth_turns(Floats slope) {
  constexpr float kScale = 4 / M_PI;
  const Floats square = slope * slope;
  Floats series = splat(kScale * 0.0208351f);
  for (float coefficient : {-0.0851330f, 0.1801410f, -0.3302995f, 0.9998660f}) {
    series = series * square + kScale * coefficient;
  }
  return series * slope;
}

// A gradient lies between an axis and a diagonal, which share its magnitude. Orientations o and
// o + 4 are opposite, so one signed value holds both.
constexpr int kAxes = kOrientations / 2;

inline Floats slope_to_nearest_axis(Floats dx, Floats dy) {
  const Ints across = (Ints)abs(dx), down = (Ints)abs(dy);  // ordered as the floats are
  return (Floats)(across < down ? across : down) /
         ((Floats)(across < down ? down : across) + kTiny);
}

inline void share_gradient(Floats dx, Floats dy, Floats slope, Floats magnitude, float* axes) {
  const Floats diagonal = magnitude * eighth_turns(slope), straight = abs(magnitude - diagonal);
  const Ints is_steep = abs(dy) > abs(dx), is_falling = ((Ints)dx ^ (Ints)dy) >> 31;
  store(axes, (Ints)with_sign(straight, dx) & ~is_steep);
  store(axes + kLanes, (Ints)with_sign(diagonal, dy) & ~is_falling);
  store(axes + 2 * kLanes, (Ints)with_sign(straight, dy) & is_steep);
  store(axes + 3 * kLanes, (Ints)with_sign(diagonal, dy) & is_falling);
}

// The 2·radius − 1 weights of a triangular filter.
std::vector<float> triangle(Index radius, float peak = 1) {
  std::vector<float> weights(2 * radius - 1);
  for (Index t = 0; t < 2 * radius - 1; ++t) {
    weights[t] = peak * (1 - std::abs(t + 1.0f - radius) / radius);
  }
  return weights;
}

// Each cell is a triangular filter, 2·cell − 1 wide, around the cell's centre. Down the image that
// is two short filters: a triangle of radius `pitch` gives a line for every `pitch` rows, and a
// triangle over those lines gives a row of cells.
class CellHistograms {
 public:
  CellHistograms(const float* grey, const PatchGrid& grid)
      : grey_(grey),
        grid_(grid),
        padded_(round_up(grid.width, kLanes)),
        columns_(grid.cells_along(grid.width)),
        over_rows_(triangle(grid.pitch(), 0.5f)),  // `filter_down` counts each value twice
        over_lines_(triangle(grid.cell / grid.pitch())),
        across_(triangle(grid.cell)),
        gradients_(over_rows_.size(), kAxes * padded_),
        lines_(over_lines_.size(), round_up(columns_, kTogether) * kOrientations),
        rows_(over_rows_.size()),
        lines_in_use_(over_lines_.size()),
        dx_(padded_),
        dy_(padded_),
        pixels_((padded_ + 2 * grid.cell + kTogether * grid.pitch()) * kOrientations) {}

  // With `root`, their square roots.
  void fill(Index row, bool root, float* cells) {
    const Index taps = over_lines_.size(), length = columns_ * kOrientations;
    const float **lines = lines_in_use_.data(), *weights = over_lines_.data();
    for (Index t = 0; t < taps; ++t) {
      lines[t] = lines_.get(row + t, [&](Index line, float* out) { fill_line(line, out); });
    }
    for (Index x = 0; x < length; x += 2 * kLanes) {
      Floats sums[2] = {};
      for (Index t = 0; t < taps; ++t) {
        for (int v = 0; v < 2; ++v) sums[v] += weights[t] * load(lines[t] + x + v * kLanes);
      }
      for (int v = 0; v < 2; ++v) store(cells + x + v * kLanes, root ? sqrt(sums[v]) : sums[v]);
    }
  }

 private:
  static constexpr int kTogether = 8;  // cells whose sums do not wait for each other

  // (vectors, kAxes, kLanes), from central differences that are one-sided at the borders.
  void fill_gradients(Index y, float* out) {
    const Index width = grid_.width, padded = padded_;
    const Index above = std::max<Index>(y - 1, 0), below = std::min(y + 1, grid_.height - 1);
    const float *row = grey_ + y * width, *up = grey_ + above * width,
                *down = grey_ + below * width;
    const float per_row = 1.0f / (below - above);
    float* __restrict dx = dx_.data(), * __restrict dy = dy_.data();
    for (Index x = 0; x < width; ++x) dy[x] = per_row * (down[x] - up[x]);
    for (Index x = 1; x < width - 1; ++x) dx[x] = 0.5f * (row[x + 1] - row[x - 1]);
    dx[0] = row[1] - row[0];
    dx[width - 1] = row[width - 1] - row[width - 2];
    // In two loops, since the chain of one is too long for a core to overlap with the next.
    for (Index x = 0; x < padded; x += kLanes) {
      const Floats along = load(dx + x), downward = load(dy + x);
      store(out + x * kAxes, slope_to_nearest_axis(along, downward));
      store(out + x * kAxes + kLanes, sqrt(along * along + downward * downward));
    }
    for (Index x = 0; x < padded; x += kLanes, out += kAxes * kLanes) {
      share_gradient(load(dx + x), load(dy + x), load(out), load(out + kLanes), out);
    }
  }

  void fill_line(Index line, float* out) {
    const Index taps = rows_.size();
    const Index top = line * grid_.pitch() + grid_.cell / 2 - (grid_.cell - 1);
    for (Index t = 0; t < taps; ++t) {
      rows_[t] = gradients_.get(std::clamp<Index>(top + t, 0, grid_.height - 1),
                                [&](Index y, float* row) { fill_gradients(y, row); });
    }
    filter_down();
    filter_across(out);
  }

  // Fills pixels_ from rows_, with a cell's width of replicated border on each side.
  void filter_down() {
    const Index taps = rows_.size(), padded = padded_;
    const float *const *rows = rows_.data(), *weights = over_rows_.data();
    float* pixels = &pixels_[grid_.cell * kOrientations];
    for (Index x = 0; x < padded; x += kLanes) {
      Floats sizes[kAxes] = {}, sums[kAxes] = {}, bins[kOrientations];
      Index t = 0;
      do {
#pragma GCC unroll 4
        for (int axis = 0; axis < kAxes; ++axis) {
          const Floats value = load(rows[t] + x * kAxes + axis * kLanes);
          sizes[axis] += weights[t] * abs(value);
          sums[axis] += weights[t] * value;
        }
      } while (++t < taps);
#pragma GCC unroll 4
      for (int axis = 0; axis < kAxes; ++axis) {
        bins[axis] = abs(sizes[axis] + sums[axis]);
        bins[axis + kAxes] = abs(sizes[axis] - sums[axis]);
      }
      store_interleaved(bins, pixels + x * kOrientations);
    }
    float* last = pixels + (grid_.width - 1) * kOrientations;
    for (Index x = 1; x <= grid_.cell; ++x) {
      store(pixels - x * kOrientations, load<Floats8>(pixels));
      store(last + x * kOrientations, load<Floats8>(last));
    }
  }

  void filter_across(float* out) const {
    const Index taps = across_.size(), stride = grid_.pitch() * kOrientations;
    const float *window = &pixels_[(grid_.cell / 2 + 1) * kOrientations], *weights = across_.data();
    for (Index column = 0, columns = columns_; column < columns; column += kTogether) {
      Floats8 sums[kTogether] = {};
      Index t = 0;
      do {
#pragma GCC unroll 8
        for (int c = 0; c < kTogether; ++c) {
          sums[c] += weights[t] * load<Floats8>(window + c * stride + t * kOrientations);
        }
      } while (++t < taps);
#pragma GCC unroll 8
      for (int c = 0; c < kTogether; ++c) store(out + (column + c) * kOrientations, sums[c]);
      window += kTogether * stride;
    }
  }

  const float* const grey_;
  const PatchGrid& grid_;
  const Index padded_, columns_;
  const std::vector<float> over_rows_, over_lines_, across_;
  RecentRows gradients_, lines_;
  std::vector<const float*> rows_, lines_in_use_;
  Buffer<float> dx_, dy_, pixels_;
};

// The flat window: each cell is weighted by the mean over it of a Gaussian two cells wide.
Buffer<float> window_weights(Index cell, bool root) {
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
    const double weight = means[at % kCellsPerSide] * means[at / kCellsPerSide];
    weights[i] = root ? std::sqrt(weight) : weight;
  }
  return weights;
}

// L2, clip and L2 again, for kLanes descriptors. RootSIFT's L1 and square root is the L2 of the
// roots, so there the values and the window are roots already: a cell serves many patches.
template <bool kRoot>
void normalise(float* descriptors, const float* window, float min_mass) {
  const auto weighted = [&](int i, int v) {
    return load(descriptors + i * kSiftLength + v * kLanes) * load(window + v * kLanes);
  };
  Floats masses[kLanes], energies[kLanes];
  for (int i = 0; i < kLanes; ++i) {
    Floats mass[2] = {}, energy[2] = {};
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v) {
      const Floats stored = weighted(i, v), value = kRoot ? stored * stored : stored;
      store(descriptors + i * kSiftLength + v * kLanes, stored);
      mass[v % 2] += value;
      energy[v % 2] += value * value;
    }
    masses[i] = mass[0] + mass[1];
    energies[i] = energy[0] + energy[1];
  }
  Floats limits = sum_each(masses) < min_mass ? 0 : kClip * sqrt(sum_each(energies));
  if (kRoot) limits = sqrt(limits);
  const auto clipped = [&](int i, int v, float limit) {
    return min(load(descriptors + i * kSiftLength + v * kLanes), splat(limit));
  };
  for (int i = 0; i < kLanes; ++i) {
    Floats energy[4] = {};
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v) {
      const Floats value = clipped(i, v, limits[i]);
      energy[v % 4] += value * value;
    }
    energies[i] = (energy[0] + energy[1]) + (energy[2] + energy[3]);
  }
  const Floats gains = 1 / sqrt(sum_each(energies) + kTiny);
  for (int i = 0; i < kLanes; ++i) {
    const float limit = limits[i], gain = gains[i];
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v) {
      store(descriptors + i * kSiftLength + v * kLanes, clipped(i, v, limit) * gain);
    }
  }
}

}  // namespace

void dense_sift(const float* grey, const PatchGrid& grid, float min_contrast, bool root,
                const DescriptorSink& sink) {
  if (grid.n_patches() == 0) return;
  CellHistograms histograms(grey, grid);
  const Buffer<float> window = window_weights(grid.cell, root);
  // Contrast is the descriptor's mass for each pixel between its outermost cell centres.
  const float span = 3 * grid.cell + 1, min_mass = min_contrast * span * span;
  const auto normalise_each = [&](float* descriptors, Index count) {
    for (Index i = 0; i < count; i += kLanes) {
      const auto kernel = root ? normalise<true> : normalise<false>;
      kernel(descriptors + i * kSiftLength, window.data(), min_mass);
    }
  };
  gather_patches([&](Index row, float* cells) { histograms.fill(row, root, cells); }, kOrientations,
                 grid, normalise_each, sink);
}

}  // namespace fisherkit::FISHERKIT_LEVEL
