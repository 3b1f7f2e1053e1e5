// Arithmetic modulo a prime on vectors of any width.
//
// Each instruction set defines a type `Simd` and then includes generic.hpp. All of it has internal linkage and uses
// nothing from the standard library, so the linker cannot pick an AVX copy of a function for the portable path.
//
// Simd provides Vector, kWidth, load (of doubles or of Packed), store and splat, and:
//   spread<K>(at)              at[0] in the first K lanes, at[1] in the next K, and so on;
//   exchange<K>(a, b)          swaps every second group of K lanes of a with the group before it in b;
//   permuted(x, source)        lane source[i] % kWidth of x in each lane i;
//   here(x)                    x, which the compiler must work out at this place in the program;
//   nearest(a, b)              the whole number nearest to a * b, which may be rounded first, for |a * b| < 2^51;
//   add_product(x, a, b)       x + a * b, exactly, if x and the result are whole and under 2^52; so subtract_product;
//   Product(a, b)              a * b, exactly; `less(k, p)` takes k * p off it, if that leaves under 2^52;
//   Total(x)                   a reduced x plus up to kLazyTerms products, each of size 2^47 p at most, that `add`
//                              takes, as it does a centred number; `congruent` gives a number equal to the sum mod p,
//                              which `reduce` centres.
#pragma once

#include "kernels/kernels.hpp"

namespace fewbits {
namespace {

using Vector = Simd::Vector;
using Total = Simd::Total;
constexpr Size kWidth = Simd::kWidth;

constexpr Size least(Size a, Size b) { return a < b ? a : b; }

// Lazy: kLazyTerms products add up to less than 2^51 p, which is under 2^99, and their rests to less than 2^51.
constexpr Size kLazyTerms = 15;

// Runs of independent work that are issued together, to hide the latency of each.
constexpr Size kRuns = 4;

struct Field {
    Vector p, inverse;

    explicit Field(Modulus modulus) : p(Simd::splat(modulus.p)), inverse(Simd::splat(modulus.inverse)) {}

    // In: |x| < 2^52. Out: centred, since x / p is at least 1 / 2p from any tie, and up to 8 p its estimate is off by
    // less. Past that it may give (p + 1) / 2 for -(p - 1) / 2. Every caller takes that.
    Vector reduce(Vector x) const { return Simd::subtract_product(x, Simd::nearest(x, inverse), p); }
    Vector reduce(const Total& total) const { return reduce(total.congruent(p, inverse)); }

    // In: |a * b| < 2^51 p. Out: |r| <= p (1/2 + 1.5 |a * b| / (2^52 p)), as the quotient's estimate is rounded thrice.
    // So |b| <= p / 2 gives |r| <= p / 2 + 0.047 |a|, and two reduced residues give |r| <= 0.54 p.
    Vector multiply(Vector a, Vector b) const { return Simd::Product(a, b).less(Simd::nearest(a, b * inverse), p); }

    // Multiplies each a[r] by b[r]. A processor looks too few instructions ahead to overlap whole products by itself,
    // so these go in lockstep.
    [[gnu::always_inline]] void multiply(Vector (&a)[kRuns], const Vector (&b)[kRuns]) const {
        Vector quotients[kRuns];
        for (Size r = 0; r < kRuns; ++r) quotients[r] = Simd::here(Simd::nearest(a[r], b[r] * inverse));
        for (Size r = 0; r < kRuns; ++r) a[r] = Simd::here(Simd::Product(a[r], b[r]).less(quotients[r], p));
    }
};

}  // namespace
}  // namespace fewbits
