// The choice of kernels at run time.
#pragma once

#include <string>
#include <vector>

#include "kernels.hpp"

namespace fewbits {

// The names of the kernel sets that this processor runs, fastest first.
std::vector<std::string> instruction_sets();

// Throws unless `name` is one of them.
const Kernels& kernels_for(const std::string& name);

}  // namespace fewbits
