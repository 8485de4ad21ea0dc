#include "dual_sweep.h"

#include "simd.h"

namespace fisherkit::FISHERKIT_LEVEL {
namespace {

constexpr int kBlockRows = 32;
constexpr int kChunkVectors = 8;
constexpr int kChunk = kChunkVectors * kLanes;

// One coefficient without its sign: `value` lies in [0, bound], and `margin` is sign × score.
struct Coordinate {
  float value, bound, margin, curvature;
};

float sigmoid(float x) { return 1 / (1 + std::exp(-std::clamp(x, -50.0f, 50.0f))); }

struct Hinge {
  static float violation(const Coordinate& c) {
    return std::max(c.value < c.bound ? 1 - c.margin : 0, c.value > 0 ? c.margin - 1 : 0);
  }
  static float minimiser(const Coordinate& c) {
    return std::clamp(c.value + (1 - c.margin) / c.curvature, 0.0f, c.bound);
  }
};

// At the optimum, value = bound · sigmoid(−margin).
struct Logistic {
  static float violation(const Coordinate& c) {
    const float p = sigmoid(-c.margin);
    return std::abs(p - c.value / c.bound) / std::max(p * (1 - p), 1e-3f);
  }
  // Newton's method on the new margin. The equation is convex on one side of zero and concave on
  // the other, so it converges as long as no step jumps across zero.
  static float minimiser(const Coordinate& c) {
    float margin = c.margin;
    for (int round = 0; round < 30; ++round) {
      const float p = sigmoid(-margin);
      const float excess = margin - c.margin - c.curvature * (c.bound * p - c.value);
      const float step = excess / (1 + c.curvature * c.bound * p * (1 - p));
      if (std::abs(step) < 1e-3f) return c.bound * p * (1 + step * (1 - p));
      margin = margin * (margin - step) < 0 ? 0 : margin - step;
    }
    return c.bound * sigmoid(-margin);
  }
};

// The changes to a few rows, held back so that they reach all the scores in one pass. Most
// coefficients stay at a bound, so these lists are far shorter than a dense product.
class Block {
 public:
  explicit Block(const DualProblem& problem)
      : problem_(problem), changes_(problem.classes * kBlockRows), counts_(problem.classes) {}

  float kernel(Index i, Index j) const {
    return problem_.gram[i * problem_.rows + j] - problem_.shifts[i] - problem_.shifts[j];
  }

  // Makes `row` the one that `pending` and `add` concern. At most kBlockRows between flushes.
  void visit(Index row) {
    for (int slot = 0; slot < size_; ++slot) kernels_[slot] = kernel(rows_[slot], row);
    slot_ = size_;
    rows_[slot_] = row;
  }

  // What the changes held back add to the row's score.
  float pending(Index label) const {
    const Change* changes = &changes_[label * kBlockRows];
    float sum = 0;
    for (int k = 0; k < counts_[label]; ++k) sum += changes[k].amount * kernels_[changes[k].slot];
    return sum;
  }

  void add(Index label, float amount) {
    changes_[label * kBlockRows + counts_[label]++] = {slot_, amount};
    size_ = slot_ + 1;
  }

  void flush(float* scores) {
    const Index n = problem_.rows;
    Index column = 0;
    for (; size_ > 0 && column + kChunk <= n; column += kChunk) {
      flush_chunk<kChunkVectors>(column, kChunk, scores);
    }
    for (; size_ > 0 && column < n; column += kLanes) flush_chunk<1>(column, n - column, scores);
    std::fill(counts_.begin(), counts_.end(), 0);
    size_ = 0;
  }

 private:
  struct Change {
    int slot;
    float amount;
  };

  template <int Vectors>
  void flush_chunk(Index column, Index width, float* scores) const {
    if constexpr (Vectors > 1) width = Vectors * kLanes;
    const Index n = problem_.rows;
    Floats kernels[kBlockRows][Vectors];
    for (int slot = 0; slot < size_; ++slot) {
      const float* gram = problem_.gram + rows_[slot] * n + column;
      for (int at = 0; at < Vectors * kLanes; at += kLanes) {
        // The hardware does not follow this many streams.
        if (column + at + kChunk < n) __builtin_prefetch(gram + at + kChunk, 0, 2);
        kernels[slot][at / kLanes] = load_first(gram + at, width - at) -
                                     problem_.shifts[rows_[slot]] -
                                     load_first(problem_.shifts + column + at, width - at);
      }
    }
    for (Index label = 0; label < problem_.classes; ++label) {
      if (counts_[label] == 0) continue;
      const Change* changes = &changes_[label * kBlockRows];
      Floats sums[Vectors] = {};
      for (int k = 0; k < counts_[label]; ++k) {
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v)
          sums[v] += changes[k].amount * kernels[changes[k].slot][v];
      }
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        float* target = scores + label * n + column + v * kLanes;
        const Index count = width - v * kLanes;
        store_first(target, load_first(target, count) + sums[v], count);
      }
    }
  }

  const DualProblem& problem_;
  std::vector<Change> changes_;  // (classes, kBlockRows)
  std::vector<int> counts_;
  Index rows_[kBlockRows];
  float kernels_[kBlockRows];
  int size_ = 0, slot_ = 0;
};

template <class Loss>
float sweep(const DualProblem& problem, const int64_t* order, Index count, float negligible,
            float* coefficients, float* scores) {
  Block block(problem);
  float largest = 0;
  for (Index position = 0; position < count; ++position) {
    const Index row = order[position];
    block.visit(row);
    // Rounding can make the centred length of a row at the mean zero or negative.
    const float curvature = std::max(block.kernel(row, row), 1e-30f);
    for (Index label = 0; label < problem.classes; ++label) {
      const float bound = problem.bounds[row * problem.classes + label];
      if (bound == 0) continue;
      float& coefficient = coefficients[row * problem.classes + label];
      const float sign = std::copysign(1.0f, bound);
      const float score = scores[label * problem.rows + row] + block.pending(label);
      const Coordinate coordinate{sign * coefficient, sign * bound, sign * score, curvature};
      const float violation = Loss::violation(coordinate);
      largest = std::max(largest, violation);
      if (!(violation > negligible)) continue;
      const float next = sign * Loss::minimiser(coordinate);
      block.add(label, next - coefficient);
      coefficient = next;
    }
    if ((position + 1) % kBlockRows == 0) block.flush(scores);
  }
  block.flush(scores);
  return largest;
}

}  // namespace

float sweep_dual(const DualProblem& problem, const int64_t* order, Index count, float negligible,
                 float* coefficients, float* scores) {
  const auto run = problem.logistic ? sweep<Logistic> : sweep<Hinge>;
  return run(problem, order, count, negligible, coefficients, scores);
}

}  // namespace fisherkit::FISHERKIT_LEVEL
