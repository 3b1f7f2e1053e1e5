// The linear operations on ciphertexts. Each checks all that it is handed, and throws std::invalid_argument.
#pragma once

#include "encoder.hpp"
#include "rotations.hpp"

namespace fewbits {

// One product: the index of a rotated ciphertext, and the diagonal that multiplies it.
using Term = std::pair<Size, const Diagonal*>;

// Each rotation by itself. Those of one ciphertext share its decomposition, if they are neighbours in `babies`.
std::vector<Ciphertext> hoisted_rotations(const RingPointer& ring, Size level, std::span<const Rotated> babies);

// One ciphertext for each row: the sum of its products. All rotations of a ciphertext share its decomposition, and
// stay modulo Q P until a row's sum is complete. Rotations of the same ciphertext must be neighbours in `babies`.
std::vector<Ciphertext> diagonal_products(const RingPointer& ring, Size level, std::span<const Rotated> babies,
                                          const std::vector<std::vector<Term>>& rows);

// The sum of rotated ciphertexts, with one division by P for all of them.
Ciphertext rotate_sum(const RingPointer& ring, Size level, std::span<const Rotated> terms);

// Divide by the last primes, one after the other and rounding each time, until `level` are left.
Ciphertext switch_modulus(const Ciphertext& source, Size level);

}  // namespace fewbits
