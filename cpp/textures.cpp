#include "textures.h"

#include "patches.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

// Until a cell is finished, the place of the brightness holds its grey.
constexpr int kGrey = kGreyTextures - 1;

inline void add_parts(Floats values, Floats* sums) {
  sums[0] += max(values, Floats{});
  sums[1] -= min(values, Floats{});
}

class TextureRows {
 public:
  TextureRows(const float* planes, Index bands, Index height, Index width, Index cell,
              float brightness)
      : planes_(planes),
        bands_(bands),
        height_(height),
        width_(width),
        cell_(cell),
        length_(texture_length(bands)),
        brightness_(brightness),
        greys_(cell + 2, width + 2),
        lines_(cell + 2),
        block_(length_ * kLanes),
        columns_(round_up(width, kLanes) * length_),
        cells_(width / cell * length_) {}

  // A row of cells, blended along itself.
  void operator()(Index row, float* out) {
    sum_columns(row * cell_);
    finish_cells();
    const Index size = cells_.size(), step = length_;
    const float* const cells = cells_.data();
    for (Index at = 0; at < size; at += kLanes) {
      const Floats left = load(cells + (at < step ? at : at - step));
      const Floats right = load(cells + (at + step < size ? at + step : at));
      store(out + at, 0.25f * (left + right) + 0.5f * load(cells + at));
    }
  }

 private:
  void fill_grey(Index y, float* __restrict line) const {
    const Index width = width_;
    std::copy_n(planes_ + y * width, width, line + 1);
    for (Index band = 1; band < bands_; ++band) {
      const float* values = planes_ + (band * height_ + y) * width;
      const float share = band == bands_ - 1 ? 1.0f / bands_ : 1.0f;
      for (Index x = 0; x < width; ++x) line[x + 1] = (line[x + 1] + values[x]) * share;
    }
    line[0] = line[1];
    line[width + 1] = line[width];
  }

  // columns_ (width, length): each column's sums over the cell's rows.
  void sum_columns(Index top) {
    for (Index i = 0; i < cell_ + 2; ++i) {
      const Index y = std::clamp<Index>(top + i - 1, 0, height_ - 1);
      lines_[i] = greys_.get(y, [&](Index at, float* line) { fill_grey(at, line); }) + 1;
    }
    float* const block = block_.data();
    for (Index x = 0; x < width_; x += kLanes) {
      Floats sums[kGreyTextures] = {};
      for (Index i = 0; i < cell_; ++i) {
        const float *above = lines_[i] + x, *at = lines_[i + 1] + x, *below = lines_[i + 2] + x;
        const Floats centre = load(at), twice = centre + centre;
        add_parts(load(at + 1) - load(at - 1), sums);
        add_parts(load(below) - load(above), sums + 2);
        add_parts(load(at + 1) + load(at - 1) - twice, sums + 4);
        add_parts(load(below) + load(above) - twice, sums + 6);
        add_parts(load(below + 1) + load(above - 1) - twice, sums + 8);
        add_parts(load(below - 1) + load(above + 1) - twice, sums + 10);
        sums[12] += abs(load(below + 1) - load(above - 1));
        sums[kGrey] += centre;
      }
#pragma GCC unroll 16
      for (int i = 0; i < kGreyTextures; ++i) store(block + i * kLanes, sums[i]);
      for (Index band = 0; band < bands_ - 1; ++band) {
        const float* values = planes_ + (band * height_ + top) * width_ + x;
        Floats sum{};
        for (Index i = 0; i < cell_; ++i) sum += load_first(values + i * width_, width_ - x);
        store(block + (kGreyTextures + band) * kLanes, sum);
      }
      for (Index i = 0; i < length_; i += kLanes) {
        copy_transposed(block + i * kLanes, kLanes, &columns_[x * length_ + i], length_);
      }
    }
  }

  void finish_cells() {
    const Index length = length_, cell = cell_, n_cells = width_ / cell;
    const float whole = brightness_ * cell * cell;
    for (Index column = 0; column < n_cells; ++column) {
      const float* sums = &columns_[column * cell * length];
      float grey = 0;
      for (Index x = 0; x < cell; ++x) grey += sums[x * length + kGrey];
      const float gain = 1 / (std::max(grey, 0.0f) + kDarkness * whole);
      for (Index i = 0; i < length; i += kLanes) {
        Floats sum = load(sums + i);
        for (Index x = 1; x < cell; ++x) sum += load(sums + x * length + i);
        sum = lane_indices() == int(kGrey - i) ? splat(whole) : max(sum, Floats{});
        store(&cells_[column * length + i], sqrt(sum * gain + kLeastTexture));
      }
    }
  }

  const float* planes_;
  Index bands_, height_, width_, cell_, length_;
  float brightness_;
  RecentRows greys_;
  std::vector<const float*> lines_;
  Buffer<float> block_, columns_, cells_;
};

}  // namespace

void cell_textures(const float* planes, Index bands, Index height, Index width, Index cell,
                   float brightness, float* out) {
  const Index rows = height / cell, size = width / cell * texture_length(bands);
  TextureRows fill(planes, bands, height, width, cell, brightness);
  RecentRows recent(3, size);
  for (Index row = 0; row < rows; ++row, out += size) {
    const float* above = recent.get(std::max<Index>(row - 1, 0), fill);
    const float* middle = recent.get(row, fill);
    const float* below = recent.get(std::min(row + 1, rows - 1), fill);
    for (Index at = 0; at < size; at += kLanes) {
      store(out + at, 0.25f * (load(above + at) + load(below + at)) + 0.5f * load(middle + at));
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
