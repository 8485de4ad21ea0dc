#include "bindings.h"

namespace fisherkit {

void bind_network(nb::module_&) {}

}  // namespace fisherkit
