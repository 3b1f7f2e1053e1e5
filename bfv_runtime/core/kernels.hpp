// The vector kernels, as a table that is filled once for each instruction set.
//
// A limb is one polynomial modulo one prime p < 2^48: n residues, each a whole number held in a double, signed.
// A residue is "reduced" if |x| <= 0.6 p, and "centred" if |x| < p / 2. Every kernel writes reduced residues.
// n is a power of two from 128 to 32768. Running times do not depend on the residues.
#pragma once

#include <cstddef>

namespace fewbits {

inline constexpr int kMaxPrimeBits = 48;

// Adding and then subtracting this rounds a double under 2^51 to a whole number.
inline constexpr double kRounder = 0x1.8p52;

struct Modulus {
    double p;
    double inverse;  // 1 / p, rounded
};

struct NttTables {
    Modulus modulus;
    std::size_t n;
    const double* roots;          // psi^bitreverse(i), centred; psi is the least primitive 2n-th root, as in SEAL
    const double* inverse_roots;  // the inverse of each
    double n_inverse;
};

// One term of `dot2`: a limb that multiplies the two polynomials of a ciphertext or of a key.
struct Product {
    const double* shared;
    const double* first;
    const double* second;
};

// One term of `weighted_sum` or `scalar_sum`.
struct Scaled {
    const double* limb;
    double factor;
};

struct Kernels {
    const char* name;

    // out[i] = in(psi^(2 bitreverse(i) + 1)) mod p.
    // In: |in| <= 2^48, so it may be reduced modulo another prime. out may be in.
    void (*forward_ntt)(double* out, const double* in, const NttTables& tables);

    // The inverse of forward_ntt, in place. In: reduced. Out: centred.
    void (*inverse_ntt)(double* data, const NttTables& tables);

    // out = sum of limb * factor mod p, over `count` terms (0 gives zeros).
    // In: |limb| <= 2^48, |factor| <= p / 2. Out: centred. out may be one of the limbs.
    void (*weighted_sum)(double* out, const Scaled* terms, std::size_t count, std::size_t n, Modulus modulus);

    // The same on the residues [begin, end), which are multiples of 64. A factor up to 8 takes no reduction of its own.
    // In: reduced limbs, |factor| <= p / 2. Out: centred. out may be one of the limbs.
    void (*scalar_sum)(double* out, const Scaled* terms, std::size_t count, std::size_t begin, std::size_t end,
                       Modulus modulus);

    // out0 = sum of shared * first and out1 = sum of shared * second mod p, on the residues [begin, end).
    // In: reduced; begin and end are multiples of 64.
    void (*dot2)(double* out0, double* out1, const Product* terms, std::size_t count, std::size_t begin,
                 std::size_t end, Modulus modulus);

    // (a, b, c) = (a * a, 2 * a * b, b * b) mod p. In: a and b reduced.
    void (*tensor_square)(double* a, double* b, double* c, std::size_t n, Modulus modulus);

    // out = the whole number nearest to the sum of limb * factor, over the reals. In: the sum is under 2^51.
    void (*rounded_sum)(double* out, const Scaled* terms, std::size_t count, std::size_t n);
};

extern const Kernels kPortableKernels, kAvx2Kernels, kAvx512Kernels;

}  // namespace fewbits
