// The vector kernels, as a table that is filled once for each instruction set.
//
// A limb is one polynomial modulo one prime p < 2^48: n residues, each a whole number held in a double, signed.
// A residue is "reduced" if |x| <= 0.6 p, and "centred" if |x| < p / 2. Residues come out reduced.
// A range [begin, end) of residues, or a length, is in multiples of `Kernels::strip`.
// n is a power of two from 128 to 65536. Running times do not depend on the residues.
#pragma once

#include <cstddef>

namespace fewbits {

using Size = std::size_t;

inline constexpr int kMaxPrimeBits = 48;

// Adding and then subtracting this rounds a double under 2^51 to a whole number.
inline constexpr double kRounder = 0x1.8p52;

struct Modulus {
    double p;
    double inverse;  // 1 / p, rounded
};

struct NttTables {
    Modulus modulus;
    Size n;
    const double* roots;          // psi^bitreverse(i), centred; psi is the least primitive 2n-th root, as in SEAL
    const double* inverse_roots;  // the inverse of each
};

// Keys and diagonals come from memory for every use, so their centred residues take 6 bytes: the low ones of the double
// x + kPackedOffset. A kernel may read kPackedMargin bytes to either side of them.
struct Packed {
    unsigned char bytes[6];
};
inline constexpr double kPackedOffset = 0x1p52 + 0x1p47;
inline constexpr Size kPackedMargin = 8;

// A limb that multiplies the two polynomials of a ciphertext or of a key. `soon` is fetched into the cache meanwhile.
template <typename Shared, typename Pair, Size Streams>
struct Product {
    const Shared* shared;
    const Pair *first, *second;
    const Packed* soon[Streams];
};
using DiagonalProduct = Product<Packed, double, 1>;
using KeyProduct = Product<double, Packed, 2>;

// The same, for limbs that are all in the cache.
struct LimbProduct {
    const double *shared, *first, *second;
};

// The two polynomials of a ciphertext.
struct LimbPair {
    const double *first, *second;
};

// scaled_pairs takes ranges in multiples of this, which is less than a strip.
inline constexpr Size kLeastRun = 16;

// out0 = plus + sum of shared * first, and out1 = sum of shared * second mod p. `plus` may be null.
// In: reduced. Out: centred.
template <typename Term>
using Products = void (*)(double* out0, double* out1, const Term* terms, Size count, const double* plus, Size length,
                          Modulus modulus);

// One term of a sum of limbs.
struct Scaled {
    const double* limb;
    double factor;
};

// small_sum takes factors up to kSmallFactor, and reduces before their sizes add up to more than kLazySize.
inline constexpr int kSmallFactor = 8, kLazySize = 24;

struct Kernels {
    const char* name;
    Size strip;  // a power of two, 64 at most

    // out[i] = in(psi^(2 bitreverse(i) + 1)) mod p.
    // In: |in| <= 2^48, so it may be reduced modulo another prime. Out: centred. out may be in.
    void (*forward_ntt)(double* out, const double* in, const NttTables& tables);

    // The inverse of forward_ntt, times n * scale, in place. In: reduced, and scale centred. Out: centred.
    void (*inverse_ntt)(double* data, const NttTables& tables, double scale);

    // out = sum of limb * factor mod p, over `count` terms (0 gives zeros).
    // In: |limb| <= 2^48, |factor| <= p / 2. Out: centred. out may be one of the limbs.
    void (*weighted_sum)(double* out, const Scaled* terms, Size count, Size begin, Size end, Modulus modulus);

    // weighted_sum with one instruction for each term, and a reduction after every `lazy` terms.
    // In: reduced limbs, lazy >= 1 and lazy * |factor| <= kLazySize.
    void (*small_sum)(double* out, const Scaled* terms, Size count, Size lazy, Size begin, Size end, Modulus modulus);

    Products<DiagonalProduct> diagonal_products;
    Products<KeyProduct> key_products;
    Products<LimbProduct> limb_products;

    // out0 = sum of factors[t] * pairs[t].first mod p, and out1 likewise of the seconds.
    // In: reduced limbs and centred factors. Out: centred.
    void (*scaled_pairs)(double* out0, double* out1, const LimbPair* pairs, const double* factors, Size count,
                         Size begin, Size end, Modulus modulus);

    // (a, b, c) = (a * a, 2 * a * b, b * b) mod p. In: a and b reduced.
    void (*tensor_square)(double* a, double* b, double* c, Size n, Modulus modulus);

    // out = the whole number nearest to the sum of limb * factor, over the reals. In: the sum is under 2^51.
    void (*rounded_sum)(double* out, const Scaled* terms, Size count, Size begin, Size end);
};

extern const Kernels kPortableKernels, kAvx2Kernels, kAvx512Kernels, kNeonKernels;

}  // namespace fewbits
