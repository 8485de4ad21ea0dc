#include "convolution.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

using Offsets = std::vector<Index>;

// A product whose left factor is never gathered: its row r is, for each run in turn, the `length`
// values that begin at left + rows[r] + run and lie `step` apart.
struct Product {
  const float* left;
  Offsets rows, runs;
  Index length, step;
  const float* right;
  Index columns;
};

template <int Vectors, class Finish>
void multiply_strip(const Product& p, Index column, Finish finish) {
  constexpr int kRows = kRegisters == 32 && Vectors < 4 ? 8 : 6;
  const Index n_rows = p.rows.size(), end = p.length * p.step, step = p.step, columns = p.columns;
  for (Index first = 0; first < n_rows; first += kRows) {
    const float *rows[kRows], *right = p.right + column;
    Floats sums[kRows][Vectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      rows[r] = p.left + p.rows[std::min(first + r, n_rows - 1)];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Floats{};
    }
    for (const Index run : p.runs) {
      Index at = run;
      do {
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) sums[r][v] += rows[r][at] * load(right + v * kLanes);
        }
        right += columns;
      } while ((at += step) < run + end);
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      if (first + r >= n_rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) finish(first + r, column + v * kLanes, sums[r][v]);
    }
  }
}

// Calls finish(row, column, sums) for each vector of the product.
template <int Vectors = kRegisters == 32 ? 4 : 2, class Finish>
void multiply_runs(const Product& p, Finish finish, Index column = 0) {
  for (; column + Vectors * kLanes <= p.columns; column += Vectors * kLanes) {
    multiply_strip<Vectors>(p, column, finish);
  }
  if constexpr (Vectors > 1) multiply_runs<Vectors - 1>(p, finish, column);
}

// Each start, followed by the `count` − 1 offsets after it that lie `step` apart.
Offsets spread(const Offsets& starts, Index count, Index step) {
  Offsets offsets(starts.size() * count);
  Index* next = offsets.data();
  for (const Index start : starts) {
    for (Index i = 0; i < count; ++i) *next++ = start + i * step;
  }
  return offsets;
}

// Where in the input each row of the filter begins, each row of its places, and each place.
Offsets filter_rows(const Convolution& layer) {
  return spread({0}, layer.side, layer.in.width * layer.in.depth);
}

Offsets rows_of_places(const Convolution& layer) {
  const Index row = layer.in.width * layer.in.depth;
  return spread(spread({0}, layer.in.count, layer.in.height * row), layer.out().height, row);
}

Offsets places(const Convolution& layer) {
  return spread(rows_of_places(layer), layer.out().width, layer.in.depth);
}

// Calls use(fine cell, nearest coarse cell, step to the next nearest across, and down).
template <class Use>
void each_fine_cell(const Grids& coarse, const Grids& fine, Use use) {
  const Index top = coarse.height - fine.height / 2, left = coarse.width - fine.width / 2;
  const Index depth = coarse.depth, row = coarse.width * depth;
  Index cell = 0;
  for (Index grid = 0; grid < fine.count; ++grid) {
    for (Index y = top; y < top + fine.height; ++y) {
      for (Index x = left; x < left + fine.width; ++x, cell += depth) {
        const Index nearest = (grid * coarse.height + y / 2) * row + x / 2 * depth;
        use(cell, nearest, x % 2 ? depth : -depth, y % 2 ? row : -row);
      }
    }
  }
}

constexpr float kNearest = 9.0f / 16, kBeside = 3.0f / 16, kFarthest = 1.0f / 16;

inline void add_to(float* target, Floats values) { store(target, load(target) + values); }

}  // namespace

void convolve(const Convolution& layer, const float* in, const float* weights, bool add,
              bool rectify, float* out) {
  const Index depth = layer.out_depth;
  const Buffer<float> aligned(weights, weights + (layer.n_taps() + 1) * depth);
  const float* const bias = &aligned[layer.n_taps() * depth];
  const Floats least = splat(rectify ? 0 : -INFINITY);
  multiply_runs({in, places(layer), filter_rows(layer), layer.side * layer.in.depth, 1,
                 aligned.data(), depth},
                [=](Index cell, Index column, Floats sums) {
                  float* const target = out + cell * depth + column;
                  sums += load(bias + column);
                  store(target, max(least, add ? sums + load(target) : sums));
                });
}

void weight_gradient(const Convolution& layer, const float* in, const float* delta, float* out) {
  const Index depth = layer.out_depth, width = layer.out().width;
  const Offsets rows = rows_of_places(layer);
  // A few rows of places at a time, which stay in the first-level cache for all the taps.
  const Index n_rows = rows.size(), together = std::max<Index>(1, 4096 / (width * depth));
  Buffer<float> part(together * width * depth);
  Product product{in,
                  spread(filter_rows(layer), layer.side * layer.in.depth, 1),
                  {},
                  width,
                  layer.in.depth,
                  part.data(),
                  depth};
  float* const by_bias = out + layer.n_taps() * depth;
  std::fill(out, by_bias + depth, 0.0f);
  for (Index first = 0; first < n_rows; first += together) {
    const Index count = std::min(together, n_rows - first);
    product.runs.assign(rows.begin() + first, rows.begin() + first + count);
    std::copy_n(delta + first * width * depth, count * width * depth, part.data());
    multiply_runs(product, [=](Index tap, Index column, Floats sums) {
      add_to(out + tap * depth + column, sums);
    });
    for (Index d = 0; d < depth; d += kLanes) {
      Floats sum{};
      for (Index cell = 0; cell < count * width; ++cell) sum += load(&part[cell * depth + d]);
      add_to(by_bias + d, sum);
    }
  }
}

void input_gradient(const Convolution& layer, const float* in, const float* weights,
                    const float* delta, float* out) {
  const Index depth = layer.out_depth, n_taps = layer.n_taps();
  const Index size = layer.in.n_cells() * layer.in.depth;
  Buffer<float> transposed(depth * n_taps);
  for (Index tap = 0; tap < n_taps; tap += kLanes) {
    for (Index d = 0; d < depth; d += kLanes) {
      copy_transposed(weights + tap * depth + d, depth, &transposed[d * n_taps + tap], n_taps);
    }
  }
  const Offsets cells = places(layer);
  const Offsets taps = spread(filter_rows(layer), layer.side * layer.in.depth, 1);
  std::fill_n(out, size, 0.0f);
  multiply_runs(
      {delta, spread({0}, cells.size(), depth), {0}, depth, 1, transposed.data(), n_taps},
      [out, cells = cells.data(), taps = taps.data()](Index cell, Index tap, Floats sums) {
        add_to(out + cells[cell] + taps[tap], sums);
      });
  for (Index i = 0; i < size; i += kLanes) store(out + i, load(in + i) > 0 ? load(out + i) : 0);
}

void enlarge(const Grids& coarse, const Grids& fine, const float* in, float* out) {
  each_fine_cell(coarse, fine, [=](Index cell, Index nearest, Index across, Index down) {
    for (Index d = 0; d < coarse.depth; d += kLanes) {
      const float* const at = in + nearest + d;
      store(out + cell + d, kNearest * load(at) + kBeside * (load(at + across) + load(at + down)) +
                                kFarthest * load(at + across + down));
    }
  });
}

void enlargement_gradient(const Grids& coarse, const Grids& fine, const float* delta, float* out) {
  std::fill_n(out, coarse.n_cells() * coarse.depth, 0.0f);
  each_fine_cell(coarse, fine, [=](Index cell, Index nearest, Index across, Index down) {
    for (Index d = 0; d < coarse.depth; d += kLanes) {
      float* const at = out + nearest + d;
      const Floats values = load(delta + cell + d);
      add_to(at, kNearest * values);
      add_to(at + across, kBeside * values);
      add_to(at + down, kBeside * values);
      add_to(at + across + down, kFarthest * values);
    }
  });
}

}  // namespace fisherkit::FISHERKIT_LEVEL
