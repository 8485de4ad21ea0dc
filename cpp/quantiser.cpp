#include "quantiser.h"

#include <limits>
#include <numeric>

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr int kTileVectors = kRegisters / 8;
constexpr int kTileRows = kTileVectors * kLanes;
constexpr int kTileCentroids = 4;

Index columns_in(const QuantiserShape& shape, Index part) {
  return std::min(shape.part_width, shape.width - part * shape.part_width);
}

// One part of every row, with a row in each lane, so that the search needs no shuffles.
class Part {
 public:
  explicit Part(const QuantiserShape& shape)
      : shape_(shape),
        stride_(round_up(shape.rows, kTileRows)),
        points_(shape.part_width * stride_),
        origin_(shape.part_width),
        centroids_(kCentroids * shape.part_width),
        nearest_(stride_) {}

  // Rows are held relative to `origin`: x·c − |c|²/2 cancels in float32 far from zero.
  void read(const float* vectors, Index part, const float* origin) {
    const Index columns = columns_in(shape_, part);
    std::fill(origin_.begin(), origin_.end(), 0.0f);
    std::copy_n(origin, columns, origin_.begin());
    std::fill(points_.begin() + columns * stride_, points_.end(), 0.0f);
    for (Index row = 0; row < shape_.rows; ++row) {
      const float* values = vectors + row * shape_.width + part * shape_.part_width;
      for (Index d = 0; d < columns; ++d) points_[d * stride_ + row] = values[d] - origin_[d];
    }
  }

  void assign(const float* codebook) {
    const Index depth = shape_.part_width;
    for (Index k = 0; k < kCentroids; ++k) {
      offsets_[k] = 0;
      for (Index d = 0; d < depth; ++d) {
        const float value = centroids_[k * depth + d] = codebook[k * depth + d] - origin_[d];
        offsets_[k] -= 0.5f * value * value;
      }
    }
    for (Index row = 0; row < stride_; row += kTileRows) assign_tile(row);
  }

  int nearest(Index row) const { return nearest_[row]; }

  void place_on_row(Index row, float* centroid) const {
    for (Index d = 0; d < shape_.part_width; ++d) centroid[d] = point(row, d) + origin_[d];
  }

  // Moves each centroid to the mean of its rows, and those without any to the worst-served rows.
  void move_centroids(float* codebook) const {
    const Index depth = shape_.part_width;
    std::vector<float> sums(kCentroids * depth);
    Index counts[kCentroids] = {};
    for (Index row = 0; row < shape_.rows; ++row) {
      ++counts[nearest_[row]];
      for (Index d = 0; d < depth; ++d) sums[nearest_[row] * depth + d] += point(row, d);
    }
    std::vector<Index> spare = worst_rows(std::count(counts, counts + kCentroids, 0));
    for (Index k = 0; k < kCentroids; ++k) {
      float* centroid = codebook + k * depth;
      if (counts[k] > 0) {
        for (Index d = 0; d < depth; ++d)
          centroid[d] = sums[k * depth + d] / counts[k] + origin_[d];
      } else if (!spare.empty()) {
        place_on_row(spare.back(), centroid);
        spare.pop_back();
      }
    }
  }

 private:
  float point(Index row, Index d) const { return points_[d * stride_ + row]; }

  void assign_tile(Index row) {
    const Index depth = shape_.part_width;
    Floats best[kTileVectors];
    Ints nearest[kTileVectors] = {};
    for (Floats& each : best) each = splat(-std::numeric_limits<float>::infinity());
    for (int first = 0; first < kCentroids; first += kTileCentroids) {
      Floats closeness[kTileCentroids][kTileVectors];
      for (int k = 0; k < kTileCentroids; ++k) {
        for (int v = 0; v < kTileVectors; ++v) closeness[k][v] = splat(offsets_[first + k]);
      }
      for (Index d = 0; d < depth; ++d) {
#pragma GCC unroll 4
        for (int k = 0; k < kTileCentroids; ++k) {
#pragma GCC unroll 4
          for (int v = 0; v < kTileVectors; ++v) {
            closeness[k][v] += centroids_[(first + k) * depth + d] *
                               load(&points_[d * stride_ + row + v * kLanes]);
          }
        }
      }
#pragma GCC unroll 4
      for (int k = 0; k < kTileCentroids; ++k) {
#pragma GCC unroll 4
        for (int v = 0; v < kTileVectors; ++v) {
          nearest[v] = closeness[k][v] > best[v] ? Ints{} + (first + k) : nearest[v];
          best[v] = max(closeness[k][v], best[v]);
        }
      }
    }
    for (int v = 0; v < kTileVectors; ++v) store(&nearest_[row + v * kLanes], nearest[v]);
  }

  std::vector<Index> worst_rows(Index count) const {
    if (count == 0) return {};
    std::vector<float> errors(shape_.rows);
    for (Index d = 0; d < shape_.part_width; ++d) {
      for (Index row = 0; row < shape_.rows; ++row) {
        const float error = point(row, d) - centroids_[nearest_[row] * shape_.part_width + d];
        errors[row] += error * error;
      }
    }
    std::vector<Index> rows(shape_.rows);
    std::iota(rows.begin(), rows.end(), 0);
    count = std::min(count, shape_.rows);
    std::partial_sort(rows.begin(), rows.begin() + count, rows.end(),
                      [&](Index a, Index b) { return errors[a] > errors[b]; });
    rows.resize(count);
    return rows;
  }

  const QuantiserShape shape_;
  const Index stride_;
  Buffer<float> points_;  // (part_width, stride_)
  Buffer<float> origin_, centroids_;
  Buffer<int32_t> nearest_;
  float offsets_[kCentroids];
};

}  // namespace

void fit_codebooks(const QuantiserShape& shape, const float* vectors, int rounds,
                   float* codebooks) {
  Part points(shape);
  for (Index part = 0; part < shape.parts; ++part) {
    float* codebook = codebooks + part * kCentroids * shape.part_width;
    points.read(vectors, part, vectors + part * shape.part_width);
    for (Index k = 0; k < kCentroids; ++k) {
      points.place_on_row(k % shape.rows, codebook + k * shape.part_width);
    }
    for (int round = 0; round < rounds && shape.rows > kCentroids; ++round) {
      points.assign(codebook);
      points.move_centroids(codebook);
    }
  }
}

void quantise(const QuantiserShape& shape, const float* vectors, const float* codebooks,
              uint8_t* codes) {
  Part points(shape);
  for (Index part = 0; part < shape.parts; ++part) {
    const float* codebook = codebooks + part * kCentroids * shape.part_width;
    points.read(vectors, part, codebook);
    points.assign(codebook);
    for (Index row = 0; row < shape.rows; ++row) {
      codes[row * shape.parts + part] = points.nearest(row);
    }
  }
}

void dequantise(const QuantiserShape& shape, const uint8_t* codes, const float* codebooks,
                float* vectors) {
  // A few codebooks at a time stay in cache while all the rows use them.
  constexpr Index kPartsInCache = 32, kUsualWidth = 8;
  for (Index first = 0; first < shape.parts; first += kPartsInCache) {
    const Index last = std::min(first + kPartsInCache, shape.parts);
    for (Index row = 0; row < shape.rows; ++row) {
      for (Index part = first; part < last; ++part) {
        const Index code = codes[row * shape.parts + part], columns = columns_in(shape, part);
        const float* centroid = codebooks + (part * kCentroids + code) * shape.part_width;
        float* target = vectors + row * shape.width + part * shape.part_width;
        // A copy of constant size is one instruction, and any other a call.
        if (columns == kUsualWidth) {
          std::memcpy(target, centroid, kUsualWidth * sizeof(float));
        } else {
          std::copy_n(centroid, columns, target);
        }
      }
    }
  }
}

}  // namespace fisherkit::FISHERKIT_LEVEL
