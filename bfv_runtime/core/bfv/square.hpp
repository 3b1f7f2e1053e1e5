// BFV squares, and sums of them, with relinearisation by `key`.
#pragma once

#include "bfv/encoder.hpp"
#include "rlwe/scalar_sums.hpp"

namespace fewbits {

// The square of each source.
std::vector<Ciphertext> squares(const BfvEncoder& encoder, Size level, const Ciphertexts& sources,
                                const SwitchKey& key);

// scalar_sums of the sources' squares. A row is scaled down and relinearised once, when its sum is complete.
// Memory is held for the rows that have some of their sources behind them and some ahead.
std::vector<Ciphertext> square_sums(const BfvEncoder& encoder, Size level, const Ciphertexts& sources,
                                    const ScalarRows& rows, const SwitchKey& key);

}  // namespace fewbits
