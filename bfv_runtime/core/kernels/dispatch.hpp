// The choice of kernels at run time.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/kernels.hpp"

namespace fewbits {

// The kernels of each instruction set that this processor runs, fastest first.
inline std::vector<const Kernels*> supported_kernels() {
    std::vector<const Kernels*> sets;
#if defined(FEWBITS_X86)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("fma")) sets.push_back(&kAvx512Kernels);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&kAvx2Kernels);
#elif defined(FEWBITS_NEON)
    sets.push_back(&kNeonKernels);
#endif
    sets.push_back(&kPortableKernels);
    return sets;
}

inline const Kernels& kernels_for(const std::string& name) {
    for (const Kernels* set : supported_kernels()) {
        if (name == set->name) return *set;
    }
    throw std::invalid_argument("this processor does not run the kernels named '" + name + "'");
}

}  // namespace fewbits
