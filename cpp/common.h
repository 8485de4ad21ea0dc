// What every kernel's interface shares. No vector type appears here, so that bindings and tests
// are compiled for the baseline and can ask what the CPU supports before they call a kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

// Each instruction set has a namespace of its own, so that one process can load several.
namespace fisherkit {
inline namespace FISHERKIT_LEVEL {}
}  // namespace fisherkit

namespace fisherkit::FISHERKIT_LEVEL {

using Index = std::ptrdiff_t;

constexpr Index round_up(Index value, Index multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// A vector load that straddles two cache lines costs two.
template <class T>
struct CacheAligned {
  using value_type = T;
  static constexpr std::align_val_t kAlignment{64};
  CacheAligned() = default;
  template <class U>
  CacheAligned(const CacheAligned<U>&) {}
  T* allocate(std::size_t n) { return static_cast<T*>(::operator new(n * sizeof(T), kAlignment)); }
  void deallocate(T* values, std::size_t) { ::operator delete(values, kAlignment); }
  bool operator==(const CacheAligned&) const { return true; }
  bool operator!=(const CacheAligned&) const { return false; }
};

template <class T>
using Buffer = std::vector<T, CacheAligned<T>>;

}  // namespace fisherkit::FISHERKIT_LEVEL
