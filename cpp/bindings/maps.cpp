#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "convolution.h"
#include "pixel_head.h"
#include "warp.h"
#include "window_vectors.h"

namespace fisherkit {
namespace {

void windows(const Mixture& mixture, Input<double, 1> weights, float threshold,
             Input<float, 3> descriptors, Index stride, Index span,
             std::optional<Input<float, 2>> projection, Output<float, 3> out) {
  const WindowGrid grid{Index(descriptors.shape(0)), Index(descriptors.shape(1)), stride, span};
  const size_t length = mixture.n_components * (2 * mixture.n_features + 1);
  require(Index(weights.size()) == mixture.n_components &&
              Index(descriptors.shape(2)) == mixture.n_features,
          "weights must be (K,), and descriptors (height, width, D)");
  require(threshold > 0 && threshold <= 1, "threshold must be in (0, 1]");
  require(stride > 0 && span > 0, "stride and span must be positive");
  require(!projection || projection->shape(0) == length + 1,
          "projection must be (K·(2·D + 1) + 1, out depth)");
  require(Index(out.shape(0)) == grid.windows_along(grid.height) &&
              Index(out.shape(1)) == grid.windows_along(grid.width) &&
              out.shape(2) == (projection ? projection->shape(1) : length),
          "out must have a vector for each window");
  window_vectors(mixture, weights.data(), threshold, descriptors.data(), grid,
                 projection ? projection->data() : nullptr, out.shape(2), out.data());
}

template <class Array>
Grids grids_of(const Array& array) {
  const Grids grids{Index(array.shape(0)), Index(array.shape(1)), Index(array.shape(2)),
                    Index(array.shape(3))};
  require(array.size() > 0, "grids must not be empty");
  return grids;
}

template <class Weights, class Sums>
Convolution layer_of(const Input<float, 4>& in, const Weights& weights, const Sums& sums) {
  const Grids out = grids_of(sums);
  const Convolution layer{grids_of(in), Index(in.shape(1)) - out.height + 1, out.depth};
  require(layer.side > 0 && out.count == layer.in.count && out.width == layer.out().width,
          "the sums must have a cell for each place of a square filter");
  require(out.depth % kDepthStep == 0, "the depth of the sums must be a multiple of 16");
  require(Index(weights.shape(0)) == layer.n_taps() + 1 && Index(weights.shape(1)) == out.depth,
          "weights must be (side² · depth + 1, out depth)");
  return layer;
}

void forward(Input<float, 4> in, Input<float, 2> weights, bool add, bool rectify,
             Output<float, 4> out) {
  convolve(layer_of(in, weights, out), in.data(), weights.data(), add, rectify, out.data());
}

void by_weights(Input<float, 4> in, Input<float, 4> delta, Output<float, 2> out) {
  weight_gradient(layer_of(in, out, delta), in.data(), delta.data(), out.data());
}

void by_input(Input<float, 4> in, Input<float, 2> weights, Input<float, 4> delta,
              Output<float, 4> out) {
  require(in.shape(3) % kDepthStep == 0 && out.size() == in.size(),
          "out must be like the input, whose depth must be a multiple of 16");
  input_gradient(layer_of(in, weights, delta), in.data(), weights.data(), delta.data(), out.data());
}

void check_enlargement(const Grids& coarse, const Grids& fine) {
  require(coarse.count == fine.count && coarse.depth == fine.depth && fine.depth % kDepthStep == 0,
          "both must have as many grids, and one depth that is a multiple of 16");
  require(fine.height % 2 == 0 && fine.width % 2 == 0 && fine.height / 2 < coarse.height &&
              fine.width / 2 < coarse.width,
          "the fine grid must have even sides, under twice those of the coarse one");
}

void enlarged(Input<float, 4> in, Output<float, 4> out) {
  check_enlargement(grids_of(in), grids_of(out));
  enlarge(grids_of(in), grids_of(out), in.data(), out.data());
}

void by_coarse(Input<float, 4> delta, Output<float, 4> out) {
  check_enlargement(grids_of(out), grids_of(delta));
  enlargement_gradient(grids_of(out), grids_of(delta), delta.data(), out.data());
}

// Each row of `taps` is the band, row and column in `planes` of one input of the first pixel.
void pixels(Input<float, 3> cells, Input<float, 3> planes, Input<int64_t, 2> taps,
            Input<float, 2> by_input, Input<float, 2> by_unit, Output<uint8_t, 2> classes,
            std::optional<Output<float, 3>> probabilities) {
  const PixelHead head{by_input.data(), by_unit.data(), Index(taps.shape(0)), Index(cells.shape(2)),
                       Index(by_unit.shape(1))};
  const Index rows = cells.shape(0) - 2, columns = cells.shape(1) - 2;
  const Index height = classes.shape(0), width = classes.shape(1), stride = planes.shape(2);
  const Index cell = rows > 0 ? height / rows : 0;
  require(cell > 0 && cell % 2 == 0 && height == rows * cell && width == columns * cell,
          "cells must be of an even side, and cover the classes with a margin of one");
  require(head.depth % kDepthStep == 0 && Index(by_input.shape(0)) == head.n_inputs &&
              Index(by_input.shape(1)) == head.depth && Index(by_unit.shape(0)) == head.depth + 1,
          "by_input must be (taps, depth) and by_unit (depth + 1, classes), for a depth of 16·n");
  require(taps.shape(1) == 3, "taps must be (n, 3)");
  std::vector<const float*> inputs;
  for (Index i = 0; i < head.n_inputs; ++i) {
    const Index band = taps(i, 0), top = taps(i, 1), left = taps(i, 2);
    require(band >= 0 && band < Index(planes.shape(0)) && top >= 0 && left >= 0 &&
                top <= Index(planes.shape(1)) - height && left <= stride - width,
            "taps must stay within the planes");
    inputs.push_back(planes.data() + (band * planes.shape(1) + top) * stride + left);
  }
  require(head.n_classes > 0 && head.n_classes < 256, "there must be from 1 to 255 classes");
  require(!probabilities || Index(probabilities->size()) == head.n_classes * height * width,
          "probabilities must be (classes, height, width)");
  classify_pixels(head, cells.data(), rows, columns, cell, inputs.data(), stride, classes.data(),
                  probabilities ? probabilities->data() : nullptr);
}

void warped(Input<float, 3> planes, Input<float, 2> matrix, Output<float, 3> out) {
  require(planes.shape(1) > 1 && planes.shape(2) > 1 && planes.size() < INT32_MAX,
          "planes must be at least 2 × 2, with under 2³¹ values");
  require(matrix.size() == 6 && out.shape(0) == planes.shape(0) && out.shape(1) == out.shape(2),
          "matrix must be (2, 3), and out (bands, side, side)");
  warp(planes.data(), planes.shape(0), planes.shape(1), planes.shape(2), matrix.data(),
       out.shape(1), out.data());
}

}  // namespace

void bind_maps(nb::module_& module) {
  module.def("warp", &warped, "planes"_a, "matrix"_a, "out"_a.noconvert(), ReleaseGil());
  module.def("convolve", &forward, "grids"_a, "weights"_a, "add"_a, "rectify"_a,
             "out"_a.noconvert(), ReleaseGil());
  module.def("weight_gradient", &by_weights, "grids"_a, "delta"_a, "out"_a.noconvert(),
             ReleaseGil());
  module.def("input_gradient", &by_input, "grids"_a, "weights"_a, "delta"_a, "out"_a.noconvert(),
             ReleaseGil());
  module.def("enlarge", &enlarged, "grids"_a, "out"_a.noconvert(), ReleaseGil());
  module.def("enlargement_gradient", &by_coarse, "delta"_a, "out"_a.noconvert(), ReleaseGil());
  module.def("classify_pixels", &pixels, "cells"_a, "planes"_a, "taps"_a, "by_input"_a, "by_unit"_a,
             "classes"_a.noconvert(), "probabilities"_a.noconvert().none(), ReleaseGil());
  module.def("window_vectors", &windows, "mixture"_a, "weights"_a, "threshold"_a, "descriptors"_a,
             "stride"_a, "span"_a, "projection"_a.none(), "out"_a.noconvert(), ReleaseGil());
}

}  // namespace fisherkit
