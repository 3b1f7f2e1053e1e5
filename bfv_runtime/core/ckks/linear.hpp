// CKKS's linear operations. Each reads its operands at `level`, and at the end divides by the last `drops` primes.
// Each checks all that it is handed, and throws std::invalid_argument.
#pragma once

#include "ckks/hybrid.hpp"
#include "ckks/plaintexts.hpp"

namespace fewbits::ckks {

// Ciphertexts, each with the key that rotates it or takes it to another secret. No key leaves it as it is.
// The keys of one operation share a basis.
using Rotations = std::vector<std::pair<const Ciphertext*, const SwitchKey*>>;

// The sum of `terms` and a constant polynomial.
Ciphertext combine(const ChainPointer& ring, Size level, const Multiples& terms, double constant);

// `source` plus the one plaintext of `plaintexts`.
Ciphertext add_plain(const ChainPointer& ring, Size level, const Ciphertext& source, const Plaintexts& plaintexts);

// The sum of rotated ciphertexts, with one ModDown for all of them.
Ciphertext rotate_sum(const ChainPointer& ring, Size level, const Rotations& terms, Size drops);

// For each row, the sum of the babies that it lists, each times the next of `plaintexts`. Babies of one ciphertext
// share its ModUp if they are neighbours, and stay modulo Q P until a row's sum is complete.
// With a `giant` key there is one result: the sum of row j rotated j times, by Horner's rule.
std::vector<Ciphertext> diagonal_products(const ChainPointer& ring, Size level, const Rotations& babies,
                                          const std::vector<std::vector<Size>>& rows, const Plaintexts& plaintexts,
                                          const SwitchKey* giant, Size drops);

// The same two polynomials that `source` has modulo the first prime, centred, but modulo `level` primes.
// With `even` they lose their odd coefficients. Under a secret that has none, so does the message.
Ciphertext raise(const Ciphertext& source, Size level, bool even);

}  // namespace fewbits::ckks
