// What the bindings share. They check shapes, release the GIL and call a kernel; results go into
// arrays that the caller allocates.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <stdexcept>

#include "common.h"

namespace nb = nanobind;

namespace fisherkit {

using namespace nb::literals;

template <class T, int Rank>
using Input = nb::ndarray<const T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

// Bind outputs with .noconvert(): a converted copy would take the result with it.
template <class T, int Rank>
using Output = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

void bind_anomaly(nb::module_& module);
void bind_images(nb::module_& module);
void bind_mixture(nb::module_& module);
void bind_heads(nb::module_& module);
void bind_fishnet(nb::module_& module);
void bind_maps(nb::module_& module);

}  // namespace fisherkit
