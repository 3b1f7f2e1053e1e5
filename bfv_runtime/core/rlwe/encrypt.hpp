// The one operation of the core that touches a secret key. Only a client calls it, and it draws no randomness.
#pragma once

#include "rlwe/ciphertext.hpp"

namespace fewbits {

// The encryption of zero (error - mask * secret, mask), at `level`.
// In: `secret` in NTT form and `mask` in coefficient form, each `level` limbs of SEAL's residues; n small errors.
inline Ciphertext encrypt_zero(const RingPointer& ring, Size level, const Word* secret, const Word* mask,
                               const std::int64_t* error) {
    const Size n = ring->n();
    Ciphertext result(ring, level);
    Limbs scratch = ring->limbs(4, 1);
    double *key = scratch.at(0, 0), *turned = scratch.at(1, 0), *unused = scratch.at(2, 0), *noise = scratch.at(3, 0);
    for (Size j = 0; j < n; ++j) {
        require(error[j] > -128 && error[j] < 128, "an error is too large");
        noise[j] = static_cast<double>(error[j]);
    }
    for (Size i = 0; i < level; ++i) {
        const Prime& prime = ring->primes()[i];
        double *first = result.limbs.at(0, i), *second = result.limbs.at(1, i);
        prime.load(key, secret + i * n);
        prime.load(second, mask + i * n);
        prime.forward(turned, second);
        const LimbProduct product{turned, key, key};
        prime.kernels().limb_products(first, unused, &product, 1, nullptr, n, prime.modulus());
        prime.inverse(first);
        prime.sum(first, {{first, -1}, {noise, 1}});
    }
    return result;
}

}  // namespace fewbits
