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
using Index = unsigned short;  // of a residue in a limb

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

// What is left of a product of ciphertexts once its third polynomial is cut into digits. With no `b`, `a` is the first
// two polynomials of the product, and otherwise they are those of a times b.
struct Relinearisation {
    const KeyProduct* keys;
    Size digits;
    LimbPair a, b;
    double carried, factor;
};

// A basis conversion (see ring/basis_conversion.hpp) from `sources` limbs, of which `fractions` has each 1 / f_i.
inline constexpr Size kMaxSources = 64, kMaxTargets = 16;
struct Conversion {
    struct Target {
        double* out;
        const double* weights;  // one for each source, and then that of the overflow count
        Modulus modulus;
    };

    const double* const* limbs;
    const double* fractions;
    Size sources;
    const Target* targets;
    Size count;
};

// The powers of a series at one limb, and the first three polynomials of each result. See Kernels::series.
inline constexpr Size kMaxPowers = 16;
struct SeriesLimbs {
    const LimbPair *low, *middle;
    Size lows, middles;  // kMaxPowers at most
    double* const* outs;
    Size results;
};

// scaled_pairs and series take ranges in multiples of this, which is less than a strip.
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

// Keccak's states, each of 25 lanes.
using Lane = unsigned long long;
inline constexpr Size kSponges = 4;
using Sponges = Lane[25][kSponges];

struct Kernels {
    const char* name;
    Size strip;  // a power of two, 64 at most

    // out[i] = in(psi^(2 bitreverse(i) + 1)) mod p.
    // In: |in| <= 2^48, so it may be reduced modulo another prime. Out: centred. out may be in.
    void (*forward_ntt)(double* out, const double* in, const NttTables& tables);

    // The inverse of forward_ntt, times n * scale. In: reduced, and scale centred. Out: centred. out may be in.
    void (*inverse_ntt)(double* out, const double* in, const NttTables& tables, double scale);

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

    // out = factor * (carried * out + the sum of the key products + the pair of polynomials), for both outputs.
    // In: centred. Out: centred.
    void (*relinearise)(double* out0, double* out1, const Relinearisation& terms, Size length, Modulus modulus);

    // Result h = the sum over j of middle[j] times (the sum over k of factors[h][j][k] * low[k]), as ciphertexts.
    // In: centred. Out: centred.
    void (*series)(const SeriesLimbs& limbs, const double* factors, Size begin, Size end, Modulus modulus);

    // Writes each target. In: centred, from fewer than kMaxSources limbs, to kMaxTargets at most. Out: centred.
    void (*convert)(const Conversion& conversion, Size begin, Size end);

    // out = a * b mod p. In: reduced.
    void (*multiply)(double* out, const double* a, const double* b, Size length, Modulus modulus);

    // out0[i] = in0[source[i] % chunk], and so out1. Sources keep aligned groups of 2, 4 and 8 together.
    void (*permute)(double* out0, double* out1, LimbPair in, const Index* source, Size chunk);

    // (a, b, c) = (a * a, 2 * a * b, b * b) mod p. In: a and b reduced.
    void (*tensor_square)(double* a, double* b, double* c, Size n, Modulus modulus);

    // out = the whole number nearest to the sum of limb * factor, over the reals. In: the sum is under 2^51.
    void (*rounded_sum)(double* out, const Scaled* terms, Size count, Size begin, Size end);

    void (*keccak)(Sponges& sponges);
};

extern const Kernels kPortableKernels, kAvx2Kernels, kAvx512Kernels, kNeonKernels;

}  // namespace fewbits
