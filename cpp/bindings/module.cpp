#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cpu.h"

// One more expansion, so that NB_MODULE pastes the module's name and not the macro's.
#define DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

DEFINE_MODULE(FISHERKIT_MODULE, module) {
  // An interrupted run exits while its threads still hold mixtures, which is no leak.
  nanobind::set_leak_warnings(false);
  module.attr("source_digest") = FISHERKIT_SOURCE_DIGEST;
  module.def("supported_levels", &fisherkit::supported_levels);
  fisherkit::bind_anomaly(module);
  fisherkit::bind_images(module);
  fisherkit::bind_mixture(module);
  fisherkit::bind_heads(module);
  fisherkit::bind_fishnet(module);
  fisherkit::bind_maps(module);
}
