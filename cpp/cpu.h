// Which builds of the kernels this CPU can run.
#pragma once

#include <string>
#include <vector>

namespace fisherkit {

// Slowest first.
inline std::vector<std::string> supported_levels() {
  std::vector<std::string> levels{"baseline"};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return levels;
  levels.push_back("avx2");
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
    levels.push_back("avx512");
  }
#endif
  return levels;
}

}  // namespace fisherkit
