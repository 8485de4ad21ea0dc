#include "cell_grids.h"

#include "product.h"
#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr Index kBlock = 32;  // cells at a time, so that they stay in the nearest cache

struct Blend {
  Index first, second;
  float share;  // of the second

  Blend(float place, Index size) {
    place = place > 0 ? std::min(place, float(size - 1)) : 0;
    first = std::min(Index(place), size - 1);
    second = std::min(first + 1, size - 1);
    share = place - first;
  }
};

class GridReader {
 public:
  GridReader(const std::vector<GridReading>& grids, Index n_across) : grids_(grids) {
    for (const GridReading& grid : grids) {
      width_ += grid.length;
      lines_.emplace_back(grid.columns * grid.length);
      auto& blends = across_.emplace_back();
      for (Index x = 0; x < n_across; ++x) blends.emplace_back(grid.across[x], grid.columns);
    }
  }

  Index width() const { return width_; }

  void start_row(Index row) {
    for (size_t g = 0; g < grids_.size(); ++g) {
      const Blend down(grids_[g].down[row], grids_[g].rows);
      const Index size = lines_[g].size();
      const float* a = grids_[g].values + down.first * size;
      const float* b = grids_[g].values + down.second * size;
      float* __restrict line = lines_[g].data();
      for (Index i = 0; i < size; ++i) line[i] = a[i] + down.share * (b[i] - a[i]);
    }
  }

  void read(Index start, Index count, float* out) const {
    const Index width = width_;
    for (size_t g = 0; g < grids_.size(); out += grids_[g++].length) {
      const Index length = grids_[g].length, whole = length / kLanes * kLanes;
      const float* const line = lines_[g].data();
      const Blend* const blends = across_[g].data() + start;
      for (Index i = 0; i < whole; i += kLanes) {
        for (Index x = 0; x < count; ++x) {
          const Floats a = load(line + blends[x].first * length + i);
          const Floats b = load(line + blends[x].second * length + i);
          store(out + x * width + i, a + blends[x].share * (b - a));
        }
      }
      for (Index i = whole; i < length; ++i) {
        for (Index x = 0; x < count; ++x) {
          const float a = line[blends[x].first * length + i];
          out[x * width + i] = a + blends[x].share * (line[blends[x].second * length + i] - a);
        }
      }
    }
  }

 private:
  const std::vector<GridReading>& grids_;
  Index width_ = 0;
  std::vector<Buffer<float>> lines_;
  std::vector<std::vector<Blend>> across_;
};

inline Index greatest(const float* values, Index count) {
  Floats best = load(values), places = to_floats(lane_indices());
  for (Index i = kLanes; i < count; i += kLanes) {
    const Floats next = load(values + i);
    places = next > best ? to_floats(lane_indices() + int(i)) : places;
    best = max(next, best);
  }
  return Index(max_lanes(best == max_lanes(best) ? places : Floats{})[0]);
}

}  // namespace

void read_grids(const std::vector<GridReading>& grids, Index n_down, Index n_across, float* out) {
  GridReader reader(grids, n_across);
  for (Index row = 0; row < n_down; ++row) {
    reader.start_row(row);
    reader.read(0, n_across, out + row * n_across * reader.width());
  }
}

void score_grids(const std::vector<GridReading>& grids, Index n_down, Index n_across,
                 const std::vector<DenseLayer>& layers, float* out) {
  GridReader reader(grids, n_across);
  Index widest = reader.width();
  std::vector<Buffer<float>> aligned;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Index inputs = i ? layers[i - 1].outputs : reader.width();
    aligned.emplace_back(layers[i].matrix, layers[i].matrix + (inputs + 1) * layers[i].outputs);
    widest = std::max(widest, layers[i].outputs);
  }
  Buffer<float> room(2 * kBlock * widest);
  for (Index row = 0; row < n_down; ++row) {
    reader.start_row(row);
    for (Index start = 0; start < n_across; start += kBlock) {
      const Index count = std::min(kBlock, n_across - start);
      float *values = room.data(), *next = values + kBlock * widest;
      Index depth = reader.width();
      reader.read(start, count, values);
      for (size_t i = 0; i + 1 < layers.size(); ++i) {
        const Index outputs = layers[i].outputs;
        const float* matrix = aligned[i].data();
        multiply(values, matrix, matrix + depth * outputs, count, depth, outputs, next);
        for (Index at = 0; at < count * outputs; ++at) next[at] = next[at] > 0 ? next[at] : 0;
        std::swap(values, next);
        depth = outputs;
      }
      const float* last = aligned.back().data();
      for (Index x = 0; x < count; ++x) {
        Floats sum{};
        for (Index i = 0; i < depth; i += kLanes) {
          sum += load_first(values + x * depth + i, depth - i) * load_first(last + i, depth - i);
        }
        *out++ = sum_lanes(sum)[0] + last[depth];
      }
    }
  }
}

void component_distances(const float* expected, const float* found, Index n, Index length,
                         const float* routing, const float* whitening, Index components,
                         float* out) {
  const Index depth = 2 * length;
  Buffer<float> joined(kBlock * depth), closeness(kBlock * components);
  for (Index start = 0; start < n; start += kBlock) {
    const Index count = std::min(kBlock, n - start);
    for (Index i = 0; i < length; i += kLanes) {
      for (Index x = 0; x < count; ++x) {
        store(&joined[x * depth + i], load(expected + (start + x) * length + i));
        store(&joined[x * depth + length + i], load(found + (start + x) * length + i));
      }
    }
    multiply(joined.data(), routing, routing + depth * components, count, depth, components,
             closeness.data());
    Index chosen[kBlock];
    for (Index x = 0; x < count; ++x) chosen[x] = greatest(&closeness[x * components], components);
    for (Index x = 0; x < count; ++x) {
      const float *matrix = whitening + chosen[x] * (depth + 1) * length,
                  *cell = &joined[x * depth];
      Floats squares{};
      for (Index i = 0; i < length; i += kLanes) {
        Floats sums[4] = {load(matrix + depth * length + i)};
        for (Index d = 0; d < depth; d += 4) {
#pragma GCC unroll 4
          for (int k = 0; k < 4; ++k) sums[k] += cell[d + k] * load(matrix + (d + k) * length + i);
        }
        const Floats whitened = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        squares += whitened * whitened;
      }
      out[start + x] = sum_lanes(squares)[0];
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
