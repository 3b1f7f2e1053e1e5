#include "dispatch.hpp"

#include <stdexcept>

namespace fewbits {
namespace {

std::vector<const Kernels*> supported() {
    std::vector<const Kernels*> sets;
#ifdef FEWBITS_X86
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("fma")) sets.push_back(&kAvx512Kernels);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&kAvx2Kernels);
#endif
#ifdef FEWBITS_NEON
    sets.push_back(&kNeonKernels);
#endif
    sets.push_back(&kPortableKernels);
    return sets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const Kernels* set : supported()) names.emplace_back(set->name);
    return names;
}

const Kernels& kernels_for(const std::string& name) {
    for (const Kernels* set : supported()) {
        if (name == set->name) return *set;
    }
    throw std::invalid_argument("this processor does not run the kernels named '" + name + "'");
}

}  // namespace fewbits
