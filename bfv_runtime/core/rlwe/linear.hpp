// The linear operations on ciphertexts. Each checks all that it is handed, and throws std::invalid_argument.
#pragma once

#include "rlwe/hoisting.hpp"

namespace fewbits {

// A plaintext that multiplies: one polynomial modulo Q P. If it is `kept`, it holds its limbs in NTT form. Otherwise it
// holds only its coefficients, and each product transforms them for one prime at a time.
struct Diagonal {
    // `polynomial` is one limb of whole numbers, each of size 2^48 at most.
    Diagonal(RingPointer of, Size at, Limbs polynomial, bool kept);

    RingPointer ring;
    Size level;
    Limbs coefficients;
    PackedLimbs limbs;
};

// One product: the index of a rotated ciphertext, and the diagonal that multiplies it.
using DiagonalTerm = std::pair<Size, const Diagonal*>;

// One ciphertext for each rotation. Those of one source share its ModUp, if they are neighbours in `babies`.
std::vector<Ciphertext> hoisted_rotations(const RingPointer& ring, Size level, const Rotations& babies);

// One ciphertext for each row: the sum of its products. All rotations of a ciphertext share its ModUp, and stay
// modulo Q P until a row's sum is complete. Rotations of the same ciphertext must be neighbours in `babies`.
std::vector<Ciphertext> diagonal_products(const RingPointer& ring, Size level, const Rotations& babies,
                                          const std::vector<std::vector<DiagonalTerm>>& rows);

// The sum of rotated ciphertexts, with one ModDown for all of them. Neighbours with one source share its ModUp.
Ciphertext rotate_sum(const RingPointer& ring, Size level, const Rotations& terms);

// Divides by the last primes, one after the other and rounding each time, until `level` are left.
Ciphertext switch_modulus(const Ciphertext& source, Size level);

}  // namespace fewbits
