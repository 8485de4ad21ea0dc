#include <nanobind/stl/optional.h>

#include <algorithm>

#include "bindings.h"
#include "local_fisher.h"
#include "windows.h"

namespace fisherkit {
namespace {

void project(Input<double, 1> weights, Input<double, 2> means, Input<double, 2> variances,
             Input<float, 3> blocks, Input<float, 2> descriptors, Input<int64_t, 1> starts,
             Input<int32_t, 1> components, Input<float, 1> values, bool shared_root,
             Output<float, 2> out) {
  const Index n_components = means.shape(0), n_features = means.shape(1);
  const Index n = descriptors.shape(0), width = blocks.shape(2), total = values.size();
  require(Index(weights.size()) == n_components && variances.size() == means.size(),
          "weights must be (K,), and means and variances (K, D)");
  require(Index(blocks.shape(0)) == n_components && Index(blocks.shape(1)) == 2 * n_features,
          "blocks must be (K, 2·D, width)");
  require(Index(descriptors.shape(1)) == n_features, "descriptors must be (n, D)");
  require(Index(starts.size()) == n + 1 && starts(0) == 0 && starts(n) == total &&
              std::is_sorted(starts.data(), starts.data() + n + 1),
          "starts must be (n + 1,) and rise from 0 to the number of values");
  require(Index(components.size()) == total &&
              std::all_of(components.data(), components.data() + total,
                          [&](int32_t k) { return k >= 0 && k < n_components; }),
          "components must name a Gaussian for each value");
  require(Index(out.shape(0)) == n && Index(out.shape(1)) == width, "out must be (n, width)");
  project_patches({weights.data(), means.data(), variances.data(), blocks.data(), n_components,
                   n_features, width},
                  descriptors.data(), n, {starts.data(), components.data(), values.data()},
                  shared_root, out.data());
}

void stack(Input<float, 3> features, Input<int64_t, 1> sizes, Input<int64_t, 1> rows,
           Input<int64_t, 1> columns, std::optional<Input<float, 2>> projection,
           Output<float, 2> out) {
  const size_t length = 4 * features.shape(2);
  require(!projection || projection->shape(0) == length + 1,
          "projection must be (4·depth + 1, out depth)");
  require(out.shape(0) == sizes.size() * rows.size() * columns.size() &&
              out.shape(1) == (projection ? projection->shape(1) : length),
          "out must have a row for each size, row and column, as long as a stack");
  const Stacks stacks{sizes.data(),        rows.data(),        columns.data(),
                      Index(sizes.size()), Index(rows.size()), Index(columns.size())};
  stack_windows(features.data(), features.shape(0), features.shape(1), features.shape(2), stacks,
                projection ? projection->data() : nullptr, out.shape(1), out.data());
}

}  // namespace

void bind_fishnet(nb::module_& module) {
  module.def("project_patches", &project, "weights"_a, "means"_a, "variances"_a, "blocks"_a,
             "descriptors"_a, "starts"_a, "components"_a, "values"_a, "shared_root"_a,
             "out"_a.noconvert(), ReleaseGil());
  module.def("stack_windows", &stack, "features"_a, "sizes"_a, "rows"_a, "columns"_a,
             "projection"_a.none(), "out"_a.noconvert(), ReleaseGil());
}

}  // namespace fisherkit
