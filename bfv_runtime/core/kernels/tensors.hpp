// The kernels for products of ciphertexts, for any vector width.
#pragma once

#include "kernels/winograd.hpp"

namespace fewbits {
namespace {

void multiply(double* out, const double* a, const double* b, Size length, Modulus modulus) {
    const Field field(modulus);
    for (Size i = 0; i < length; i += kWidth) {
        Simd::store(out + i, field.reduce(field.multiply(Simd::load(a + i), Simd::load(b + i))));
    }
}

void tensor_square(double* a, double* b, double* c, Size n, Modulus modulus) {
    const Field field(modulus);
    for (Size i = 0; i < n; i += kWidth) {
        const Vector x = Simd::load(a + i), y = Simd::load(b + i);
        Simd::store(a + i, field.multiply(x, x));
        Simd::store(b + i, field.multiply(x + x, y));  // under 0.56 p
        Simd::store(c + i, field.multiply(y, y));
    }
}

// totals[r] is the first polynomial of a vector, and totals[2 + r] its second.
void relinearise(double* out0, double* out1, const Relinearisation& outer, Size length, Modulus modulus) {
    constexpr Size kDigits = kLazyTerms - 3;  // that a total has room for
    const Relinearisation terms = outer;
    const Field field(modulus);
    const Vector carried = Simd::splat(terms.carried), factor = Simd::splat(terms.factor);
    for (Size i = 0; i < length; i += 2 * kWidth) {
        Total totals[kRuns];
        for (Size r = 0, at = i; r < 2; ++r, at += kWidth) {
            const Vector a0 = Simd::load(terms.a.first + at), a1 = Simd::load(terms.a.second + at);
            if (terms.b.first) {
                const Vector b0 = Simd::load(terms.b.first + at), b1 = Simd::load(terms.b.second + at);
                totals[r] = totals[2 + r] = Total(Vector{});
                totals[r].add(a0, b0), totals[2 + r].add(a0, b1), totals[2 + r].add(a1, b0);
            } else {
                totals[r] = Total(a0), totals[2 + r] = Total(a1);
            }
            totals[r].add(Simd::load(out0 + at), carried), totals[2 + r].add(Simd::load(out1 + at), carried);
        }
        for (Size j = 0; j < terms.digits; ++j) {
            const KeyProduct& key = terms.keys[j];
            for (const Packed* soon : key.soon) {
                for (Size at = 0; at < 2 * kWidth; at += 8) __builtin_prefetch(soon + i + at, 0, 2);
            }
            for (Size r = 0, at = i; r < 2; ++r, at += kWidth) {
                const Vector digit = Simd::load(key.shared + at);
                totals[r].add(digit, Simd::load(key.first + at)), totals[2 + r].add(digit, Simd::load(key.second + at));
            }
            if (j % kDigits + 1 < kDigits) continue;
            for (Total& total : totals) total = Total(field.reduce(total));
        }
        Vector sums[kRuns];
        for (Size r = 0; r < kRuns; ++r) sums[r] = totals[r].congruent(field.p, field.inverse);
        field.multiply(sums, {factor, factor, factor, factor});
        for (Size r = 0, at = i; r < 2; ++r, at += kWidth) {
            Simd::store(out0 + at, field.reduce(sums[r])), Simd::store(out1 + at, field.reduce(sums[2 + r]));
        }
    }
}

// Two vectors of both polynomials of a ciphertext, which are fetched from memory a few strips ahead.
Strip strip_of(LimbPair pair, Size at) {
    for (Size i = 0; i < 2 * kWidth; i += 8) {
        __builtin_prefetch(pair.first + at + i + 4 * kWidth), __builtin_prefetch(pair.second + at + i + 4 * kWidth);
    }
    return {Simd::load(pair.first + at), Simd::load(pair.first + at + kWidth), Simd::load(pair.second + at),
            Simd::load(pair.second + at + kWidth)};
}

constexpr Size kMaxResults = 4;  // of a series, that are worked on at a time

// Lazy: an outer sum has kMaxPowers products of centred residues, one more than kLazyTerms of reduced ones.
void series(const SeriesLimbs& outer, const double* factors, Size begin, Size end, Modulus modulus) {
    const SeriesLimbs limbs = outer;
    const Field field(modulus);
    const Size lows = limbs.lows, middles = limbs.middles;
    for (Size h = 0; h < limbs.results; h += kMaxResults, factors += kMaxResults * middles * lows) {
        const Size results = least(kMaxResults, limbs.results - h);
        Vector corrections[kMaxResults * kMaxPowers];
        for (Size row = 0; row < results * middles; ++row) {
            corrections[row] = SharedSums::correction(factors + row * lows, lows, field);
        }
        for (Size i = begin; i < end; i += 2 * kWidth) {
            Strip low[kMaxPowers], middle[kMaxPowers], inner[kMaxPowers];
            for (Size k = 0; k < lows; ++k) low[k] = strip_of(limbs.low[k], i);
            for (Size j = 0; j < middles; ++j) middle[j] = strip_of(limbs.middle[j], i);
            const SharedSums sums(low, lows);
            for (Size result = 0, row = 0; result < results; ++result) {
                for (Size j = 0; j < middles; ++j, ++row) {
                    const Vector start = corrections[row];
                    inner[j] = sums.sum(factors + row * lows, {start, start, start, start}, field);
                }
                double* const* outs = limbs.outs + 3 * (h + result);
                for (Size r = 0; r < 2; ++r) {
                    Total totals[4];
                    for (Total& total : totals) total = Total(Vector{});
                    for (Size j = 0; j < middles; ++j) {
                        for (Size t = 0; t < 4; ++t)
                            totals[t].add(middle[j].runs[t / 2 * 2 + r], inner[j].runs[t % 2 * 2 + r]);
                    }
                    const Size at = i + r * kWidth;
                    Simd::store(outs[0] + at, field.reduce(totals[0]));
                    Simd::store(outs[1] + at, field.reduce(field.reduce(totals[1]) + field.reduce(totals[2])));
                    Simd::store(outs[2] + at, field.reduce(totals[3]));
                }
            }
        }
    }
}

}  // namespace
}  // namespace fewbits
