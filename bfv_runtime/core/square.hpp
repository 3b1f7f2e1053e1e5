// The BFV square, with relinearisation.
#pragma once

#include "encoder.hpp"
#include "keyswitch.hpp"

namespace fewbits {

Ciphertext square(const Encoder& encoder, const Ciphertext& source, const SwitchKey& relinearisation_key);

}  // namespace fewbits
