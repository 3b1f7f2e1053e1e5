// BFV squares, and sums of them, with relinearisation.
#pragma once

#include "keyswitch.hpp"
#include "scalar.hpp"

namespace fewbits {

// The square of each source.
std::vector<Ciphertext> squares(const Encoder& encoder, Size level, Ciphertexts sources,
                                const SwitchKey& relinearisation_key);

// As `combine` on the square of each source. A row is scaled down and relinearised once, when its sum is complete.
// Memory is held for the rows that have some of their sources behind them and some ahead.
std::vector<Ciphertext> square_sums(const Encoder& encoder, Size level, Ciphertexts sources, const ScalarRows& rows,
                                    const SwitchKey& relinearisation_key);

}  // namespace fewbits
