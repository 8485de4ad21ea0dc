// Dual coordinate descent for many one-vs-rest classifiers that share one Gram matrix.
#pragma once

#include "common.h"

namespace fisherkit::FISHERKIT_LEVEL {

// The kernel of rows i and j is gram(i, j) − shifts(i) − shifts(j), which can centre the rows and
// add a constant without a copy of the matrix.
struct DualProblem {
  const float* gram;    // (rows, rows), symmetric
  const float* shifts;  // (rows)
  const float* bounds;  // (rows, classes): a coefficient lies between zero and its signed bound
  Index rows, classes;
  bool logistic;  // otherwise the hinge loss
};

// Minimises over each coefficient of the rows in `order`, in turn, unless it violates its
// optimality condition by `negligible` or less. Updates `coefficients` (rows, classes) and
// `scores` (classes, rows) together, and returns the largest violation, in units of score.
float sweep_dual(const DualProblem& problem, const int64_t* order, Index count, float negligible,
                 float* coefficients, float* scores);

}  // namespace fisherkit::FISHERKIT_LEVEL
