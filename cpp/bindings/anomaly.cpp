#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cell_grids.h"
#include "textures.h"

namespace fisherkit {
namespace {

using Readings = std::vector<std::tuple<Input<float, 3>, Input<float, 1>, Input<float, 1>>>;

void describe_textures(Input<float, 3> planes, Index cell, float brightness, Output<float, 3> out) {
  const Index bands = planes.shape(0), height = planes.shape(1), width = planes.shape(2);
  require(planes.size() > 0 && cell > 0 && brightness > 0,
          "planes must not be empty, and cell and brightness must be positive");
  require(Index(out.shape(0)) * cell == height && Index(out.shape(1)) * cell == width &&
              Index(out.shape(2)) == texture_length(bands),
          "planes must hold whole cells, and out be (rows, columns, texture_length)");
  cell_textures(planes.data(), bands, height, width, cell, brightness, out.data());
}

// Adds their lengths to `width`.
std::vector<GridReading> checked(const Readings& readings, size_t n_down, size_t n_across,
                                 size_t& width) {
  std::vector<GridReading> grids;
  for (const auto& [values, down, across] : readings) {
    require(values.size() > 0 && down.size() == n_down && across.size() == n_across,
            "a grid must not be empty, and needs a place for each row and column of out");
    grids.push_back({values.data(), Index(values.shape(0)), Index(values.shape(1)),
                     Index(values.shape(2)), down.data(), across.data()});
    width += values.shape(2);
  }
  return grids;
}

void read(const Readings& readings, Output<float, 3> out) {
  size_t width = 0;
  const auto grids = checked(readings, out.shape(0), out.shape(1), width);
  require(out.shape(2) == width, "out must be as long as the grids together");
  read_grids(grids, out.shape(0), out.shape(1), out.data());
}

void score(const Readings& readings, const std::vector<Input<float, 2>>& matrices,
           Output<float, 2> out) {
  size_t width = 0;
  const auto grids = checked(readings, out.shape(0), out.shape(1), width);
  std::vector<DenseLayer> layers;
  for (const auto& matrix : matrices) {
    require(matrix.shape(0) == width + 1, "a layer must be (inputs + 1, outputs)");
    layers.push_back({matrix.data(), Index(width = matrix.shape(1))});
  }
  require(!layers.empty() && width == 1, "the last layer must have one output");
  score_grids(grids, out.shape(0), out.shape(1), layers, out.data());
}

void distances(Input<float, 2> expected, Input<float, 2> found, Input<float, 2> routing,
               Input<float, 3> whitening, Output<float, 1> out) {
  const size_t n = found.shape(0), length = found.shape(1), components = routing.shape(1);
  require(expected.shape(0) == n && expected.shape(1) == length && out.size() == n,
          "expected and found must be (n, length), and out (n,)");
  require(length > 0 && length % 16 == 0 && components > 0 && components % 16 == 0,
          "length and components must be multiples of 16");
  require(
      routing.shape(0) == 2 * length + 1 && whitening.shape(0) == components &&
          whitening.shape(1) == 2 * length + 1 && whitening.shape(2) == length,
      "routing must be (2 length + 1, components), whitening (components, 2 length + 1, length)");
  component_distances(expected.data(), found.data(), n, length, routing.data(), whitening.data(),
                      components, out.data());
}

}  // namespace

void bind_anomaly(nb::module_& module) {
  module.def("texture_length", &texture_length, "bands"_a);
  module.def("cell_textures", &describe_textures, "planes"_a, "cell"_a, "brightness"_a,
             "out"_a.noconvert(), ReleaseGil());
  module.def("read_grids", &read, "readings"_a, "out"_a.noconvert(), ReleaseGil());
  module.def("score_grids", &score, "readings"_a, "layers"_a, "out"_a.noconvert(), ReleaseGil());
  module.def("component_distances", &distances, "expected"_a, "found"_a, "routing"_a, "whitening"_a,
             "out"_a.noconvert(), ReleaseGil());
}

}  // namespace fisherkit
