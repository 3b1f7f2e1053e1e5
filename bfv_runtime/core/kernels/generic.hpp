// The kernels of kernels.hpp, written once for any vector width. field.hpp says what they ask of an instruction set.
#pragma once

#include "kernels/conversion.hpp"
#include "kernels/keccak.hpp"
#include "kernels/ntt.hpp"
#include "kernels/tensors.hpp"

namespace fewbits {
namespace {

void weighted_sum(double* out, const Scaled* terms, Size count, Size begin, Size end, Modulus modulus) {
    const Field field(modulus);
    for (Size i = begin; i < end; i += kRuns * kWidth) {
        Vector sum[kRuns] = {};
        for (Size t = 0; t < count;) {
            Total total[kRuns];
            for (Size r = 0; r < kRuns; ++r) total[r] = Total(sum[r]);
            for (const Size stop = least(t + kLazyTerms, count); t < stop; ++t) {
                const Vector factor = Simd::splat(terms[t].factor);
                for (Size r = 0; r < kRuns; ++r) total[r].add(Simd::load(terms[t].limb + i + r * kWidth), factor);
            }
            for (Size r = 0; r < kRuns; ++r) sum[r] = field.reduce(total[r]);
        }
        for (Size r = 0; r < kRuns; ++r) Simd::store(out + i + r * kWidth, sum[r]);
    }
}

constexpr Size kStripRuns = 8;

// Lazy: a term adds at most 0.6 p times its size, so a sum that is reduced before sizes pass 24 stays within 15 p.
void small_sum(double* out, const Scaled* terms, Size count, Size lazy, Size begin, Size end, Modulus modulus) {
    const Field field(modulus);
    for (Size i = begin; i < end; i += kStripRuns * kWidth) {
        Vector sum[kStripRuns] = {};
        for (Size t = 0; t < count;) {
            for (const Size stop = least(t + lazy, count); t < stop; ++t) {
                const double* limb = terms[t].limb + i;
                const Vector factor = Simd::splat(terms[t].factor);
                for (Size r = 0; r < kStripRuns; ++r) {
                    sum[r] = Simd::add_product(sum[r], Simd::load(limb + r * kWidth), factor);
                }
            }
            for (Vector& each : sum) each = field.reduce(each);
        }
        for (Size r = 0; r < kStripRuns; ++r) Simd::store(out + i + r * kWidth, sum[r]);
    }
}

// Up to kLazyTerms products, added to `start0` and `start1`, either of which may be null.
template <typename Term>
void few_products(double* out0, double* out1, const Term* terms, Size count, const double* start0, const double* start1,
                  Size length, Modulus modulus) {
    constexpr Size kPairs = kRuns / 2;
    const Field field(modulus);
    const auto start = [](const double* limb, Size at) { return Total(limb ? Simd::load(limb + at) : Vector{}); };
    for (Size i = 0; i < length; i += kPairs * kWidth) {
        Total total0[kPairs], total1[kPairs];
        for (Size r = 0; r < kPairs; ++r) {
            total0[r] = start(start0, i + r * kWidth), total1[r] = start(start1, i + r * kWidth);
        }
        for (const Term* term = terms; term < terms + count; ++term) {
            if constexpr (requires { term->soon; }) {
                for (const Packed* soon : term->soon) {
                    for (Size at = 0; at < kPairs * kWidth; at += 8) __builtin_prefetch(soon + i + at, 0, 2);
                }
            }
            for (Size r = 0; r < kPairs; ++r) {
                const Size at = i + r * kWidth;
                const Vector shared = Simd::load(term->shared + at);
                total0[r].add(shared, Simd::load(term->first + at));
                total1[r].add(shared, Simd::load(term->second + at));
            }
        }
        for (Size r = 0; r < kPairs; ++r) {
            Simd::store(out0 + i + r * kWidth, field.reduce(total0[r]));
            Simd::store(out1 + i + r * kWidth, field.reduce(total1[r]));
        }
    }
}

template <typename Term>
void products(double* out0, double* out1, const Term* terms, Size count, const double* plus, Size length,
              Modulus modulus) {
    for (Size t = 0; t == 0 || t < count; t += kLazyTerms) {
        few_products(out0, out1, terms + t, least(kLazyTerms, count - t), t ? out0 : plus, t ? out1 : nullptr, length,
                     modulus);
    }
}

// Lazy: a product is of size 0.3 p^2 at most, so there is room for one term more than kLazyTerms.
void scaled_pairs(double* out0, double* out1, const LimbPair* pairs, const double* factors, Size count, Size begin,
                  Size end, Modulus modulus) {
    static_assert(kLeastRun % (2 * kWidth) == 0);
    const Field field(modulus);
    for (Size i = begin; i < end; i += 2 * kWidth) {
        Vector sum[4] = {};
        for (Size t = 0; t < count;) {
            Total total[4];
            for (Size r = 0; r < 4; ++r) total[r] = Total(sum[r]);
            for (const Size stop = least(t + kLazyTerms + 1, count); t < stop; ++t) {
                const Vector factor = Simd::splat(factors[t]);
                for (Size r = 0; r < 2; ++r) {
                    total[r].add(Simd::load(pairs[t].first + i + r * kWidth), factor);
                    total[2 + r].add(Simd::load(pairs[t].second + i + r * kWidth), factor);
                }
            }
            for (Size r = 0; r < 4; ++r) sum[r] = field.reduce(total[r]);
        }
        for (Size r = 0; r < 2; ++r) {
            Simd::store(out0 + i + r * kWidth, sum[r]);
            Simd::store(out1 + i + r * kWidth, sum[2 + r]);
        }
    }
}

void permute(double* out0, double* out1, LimbPair in, const Index* source, Size chunk) {
    for (Size i = 0; i < chunk; i += kWidth) {
        const Size from = source[i] & (chunk - kWidth);
        const Vector x = Simd::permuted(Simd::load(in.first + from), source + i);
        const Vector y = Simd::permuted(Simd::load(in.second + from), source + i);
        Simd::store(out0 + i, x), Simd::store(out1 + i, y);
    }
}

void rounded_sum(double* out, const Scaled* terms, Size count, Size begin, Size end) {
    for (Size i = begin; i < end; i += kRuns * kWidth) {
        Vector sum[kRuns] = {};
        for (Size t = 0; t < count; ++t) {
            const Vector factor = Simd::splat(terms[t].factor);
            for (Size r = 0; r < kRuns; ++r) sum[r] += Simd::load(terms[t].limb + i + r * kWidth) * factor;
        }
        for (Size r = 0; r < kRuns; ++r) Simd::store(out + i + r * kWidth, Simd::nearest(sum[r], Simd::splat(1)));
    }
}

constexpr Kernels kernels_named(const char* name) {
    return {name,
            kStripRuns * kWidth,
            forward_ntt,
            inverse_ntt,
            weighted_sum,
            small_sum,
            products<DiagonalProduct>,
            products<KeyProduct>,
            products<LimbProduct>,
            scaled_pairs,
            relinearise,
            series,
            convert,
            multiply,
            permute,
            tensor_square,
            rounded_sum,
            keccak};
}

}  // namespace
}  // namespace fewbits
