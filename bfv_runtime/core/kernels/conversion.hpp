// The kernel for basis conversion, for any vector width. It is a small matrix product.
#pragma once

#include "kernels/winograd.hpp"

namespace fewbits {
namespace {

// With one block of sources, the overflow count is 8 at most, and takes one instruction. With more it is a source like
// the others, and each block adds to what the one before left.
void convert(const Conversion& outer, Size begin, Size end) {
    constexpr Size kTerms = SharedSums::kTerms, kBlocks = kMaxSources / kTerms, kAhead = 3 * kRuns * kWidth;
    const Conversion conversion = outer;
    const Size sources = conversion.sources, terms = sources + (sources > kTerms), blocks = (terms - 1) / kTerms + 1;
    Vector corrections[kMaxTargets][kBlocks];
    for (Size t = 0; t < conversion.count; ++t) {
        const auto& [out, weights, modulus] = conversion.targets[t];
        for (Size first = 0; first < terms; first += kTerms) {
            corrections[t][first / kTerms] =
                SharedSums::correction(weights + first, least(kTerms, terms - first), Field(modulus));
        }
    }
    for (Size i = begin; i < end; i += kRuns * kWidth) {
        Strip strips[kMaxSources], overflows = {};
        for (Size k = 0; k < sources; ++k) {
            const double* at = conversion.limbs[k] + i;
            const Vector fraction = Simd::splat(conversion.fractions[k]);
            for (Size line = 0; line < kRuns * kWidth; line += 8) __builtin_prefetch(at + kAhead + line);
            for (Size r = 0; r < kRuns; ++r) {
                strips[k].runs[r] = Simd::load(at + r * kWidth);
                overflows.runs[r] += strips[k].runs[r] * fraction;
            }
        }
        for (Vector& each : overflows.runs) each = Simd::nearest(each, Simd::splat(1));
        strips[sources] = overflows;
        for (Size block = 0; block < blocks; ++block) {
            const SharedSums sums(strips + block * kTerms, least(kTerms, terms - block * kTerms));
            for (Size t = 0; t < conversion.count; ++t) {
                const auto& [out, weights, modulus] = conversion.targets[t];
                const Vector overflow = Simd::splat(terms == sources ? weights[sources] : 0);
                for (Size line = 0; line < kRuns * kWidth; line += 8) __builtin_prefetch(out + i + kAhead + line, 1);
                Strip start;
                for (Size r = 0; r < kRuns; ++r) {
                    start.runs[r] = block ? corrections[t][block] + Simd::load(out + i + r * kWidth)
                                          : Simd::add_product(corrections[t][0], overflows.runs[r], overflow);
                }
                const Strip sum = sums.sum(weights + block * kTerms, start, Field(modulus));
                for (Size r = 0; r < kRuns; ++r) Simd::store(out + i + r * kWidth, sum.runs[r]);
            }
        }
    }
}

}  // namespace
}  // namespace fewbits
