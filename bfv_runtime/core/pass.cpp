#include "pass.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fewbits {
namespace {

// Residues of all limbs together that fit the L1 cache.
constexpr Size kCached = 4096;

}  // namespace

void Pass::add(double* out, const Prime* prime, std::span<const Scaled> terms, Size lazy) {
    sums_.push_back({out, prime ? prime->modulus() : Modulus{}, terms_.size(), terms.size(), lazy});
    terms_.insert(terms_.end(), terms.begin(), terms.end());
}

void Pass::scalar_sum(double* out, const Prime& prime, std::span<const Scaled> terms) {
    double largest = 1;
    for (const Scaled& term : terms) largest = std::max(largest, std::abs(term.factor));
    add(out, &prime, terms, largest <= kSmallFactor ? static_cast<Size>(kLazySize / largest) : 0);
}

void Pass::run() const {
    const Size tile = std::clamp(std::bit_floor(kCached / (cold_.size() + 1)), ring_.kernels().strip, ring_.tile());
    ring_.for_each_part([&](Size begin, Size end) {
        for (; begin < end; begin += tile) run_tile(begin, begin + tile);
    });
}

// Each sum fetches its share of the next tile's cold residues.
void Pass::run_tile(Size begin, Size end) const {
    const Kernels& kernels = ring_.kernels();
    const Size share = end < ring_.n() ? cold_.size() / std::max<Size>(sums_.size(), 1) + 1 : 0;
    auto cold = cold_.begin();
    for (const Sum& sum : sums_) {
        for (Size k = 0; k < share && cold != cold_.end(); ++k, ++cold) {
            for (Size i = end; i < 2 * end - begin; i += Buffer::kLine / sizeof(double)) __builtin_prefetch(*cold + i);
        }
        const Scaled* terms = terms_.data() + sum.first;
        if (sum.lazy) {
            kernels.small_sum(sum.out, terms, sum.count, sum.lazy, begin, end, sum.modulus);
        } else if (sum.modulus.p) {
            kernels.weighted_sum(sum.out, terms, sum.count, begin, end, sum.modulus);
        } else {
            kernels.rounded_sum(sum.out, terms, sum.count, begin, end);
        }
    }
}

}  // namespace fewbits
