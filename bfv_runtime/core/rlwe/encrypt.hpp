// Encryptions of zero. They draw no randomness: their callers bring it.
#pragma once

#include "rlwe/keyswitch.hpp"

namespace fewbits {

inline Limbs small_polynomials(const Ring& ring, Size count, const std::int64_t* coefficients) {
    Limbs polys = ring.limbs(count, 1);
    for (Size poly = 0; poly < count; ++poly) {
        std::uint64_t bits = 0;
        for (double *at = polys.at(poly, 0), *end = at + ring.n(); at < end; ++at, ++coefficients) {
            bits |= static_cast<std::uint64_t>(*coefficients) + 128;
            *at = static_cast<std::int32_t>(*coefficients);
        }
        require(bits < 256, "an error is too large");
    }
    return polys;
}

// (error - mask * secret, mask), at `level`. This is the one operation of the core that touches a secret key, and only
// a client calls it.
// In: `secret` in NTT form and `mask` in coefficient form, each `level` limbs of SEAL's residues; n small errors.
inline Ciphertext encrypt_zero(const RingPointer& ring, Size level, const Word* secret, const Word* mask,
                               const std::int64_t* error) {
    const Size n = ring->n();
    const Limbs noise = small_polynomials(*ring, 1, error);
    Ciphertext result(ring, level);
    Limbs key = ring->limbs(1, 1);
    for (Size i = 0; i < level; ++i) {
        const Prime& prime = ring->primes()[i];
        double *first = result.limbs.at(0, i), *second = result.limbs.at(1, i);
        prime.load(key.at(0, 0), secret + i * n);
        prime.load(second, mask + i * n);
        prime.forward(first, second);
        prime.kernels().multiply(first, first, key.at(0, 0), n, prime.modulus());
        prime.inverse(first, prime.value() - 1);
        prime.add(first, noise.at(0, 0), n);
    }
    return result;
}

// (u * key + errors) / P, rounded, at `level`.
// In: a public key in NTT form, as SEAL's residues [2, level + 1, n]; and three small polynomials: u, and the errors.
inline Ciphertext encrypt_zero_publicly(const RingPointer& ring, Size level, const Word* key,
                                        const std::int64_t* small) {
    const Size n = ring->n(), primes = ring->basis().raised_limbs(level);
    const Limbs polys = small_polynomials(*ring, 3, small);
    Limbs raised = ring->limbs(2, primes), u = ring->limbs(1, 1), error = ring->limbs(1, 1);
    for (Size i = 0; i < primes; ++i) {
        const Prime& prime = ring->basis().key_prime(i, level);
        prime.forward(u.at(0, 0), polys.at(0, 0));
        for (const Size poly : {0, 1}) {
            double* out = raised.at(poly, i);
            prime.load(out, key + (poly * primes + i) * n);
            prime.kernels().multiply(out, out, u.at(0, 0), n, prime.modulus());
            prime.forward(error.at(0, 0), polys.at(1 + poly, 0));
            prime.add(out, error.at(0, 0), n);
        }
    }
    return mod_down(ring, level, raised);
}

}  // namespace fewbits
