#include "bindings.h"

namespace fisherkit {

void bind_heads(nb::module_&) {}

}  // namespace fisherkit
