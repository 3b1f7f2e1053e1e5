// Sums of limbs that are worked out side by side, a few residues at a time, so that what they share stays in the cache.
#pragma once

#include <bit>

#include "ring/ring.hpp"

namespace fewbits {

// Sums run in the order in which they were added. One may read, or overwrite, what an earlier one read or wrote.
class FusedSums {
  public:
    explicit FusedSums(const Ring& ring) : ring_(ring) {}

    // Adds a Kernels::weighted_sum, whose limbs may be reduced modulo other primes.
    void sum(double* out, const Prime& prime, std::span<const Scaled> terms) { add(out, &prime, terms, 0); }

    // Adds a sum of limbs that are reduced modulo `prime`. It is faster than `sum` where all factors are small.
    void scalar_sum(double* out, const Prime& prime, std::span<const Scaled> terms) {
        double largest = 1;
        for (const Scaled& term : terms) largest = std::max(largest, std::abs(term.factor));
        add(out, &prime, terms, largest <= kSmallFactor ? static_cast<Size>(kLazySize / largest) : 0);
    }

    // Adds a Kernels::rounded_sum.
    void rounded_sum(double* out, std::span<const Scaled> terms) { add(out, nullptr, terms, 0); }

    // Names a limb that the sums read or write, and that is likely to be in no cache.
    void expect(const double* limb) { cold_.push_back(limb); }

    void run() const {
        const Size window =
            std::clamp(std::bit_floor(kCached / (cold_.size() + 1)), ring_.kernels().strip, ring_.chunk());
        ring_.for_each_range([&](Size begin, Size end) {
            for (; begin < end; begin += window) run_window(begin, begin + window);
        });
    }

  private:
    // The window of residues that is worked on at a time holds this many over all limbs, which fit the L1 cache.
    static constexpr Size kCached = 4096;

    struct Sum {
        double* out;
        Modulus modulus;  // p is 0 in a rounded sum
        Size first, count;
        Size lazy;  // the argument of Kernels::small_sum, or 0 for another kernel
    };

    void add(double* out, const Prime* prime, std::span<const Scaled> terms, Size lazy) {
        sums_.push_back({out, prime ? prime->modulus() : Modulus{}, terms_.size(), terms.size(), lazy});
        terms_.insert(terms_.end(), terms.begin(), terms.end());
    }

    // Each sum fetches its share of the next window's cold residues.
    void run_window(Size begin, Size end) const {
        const Kernels& kernels = ring_.kernels();
        const Size quota = end < ring_.n() ? cold_.size() / std::max<Size>(sums_.size(), 1) + 1 : 0;
        auto cold = cold_.begin();
        for (const Sum& sum : sums_) {
            for (Size k = 0; k < quota && cold != cold_.end(); ++k, ++cold) {
                for (Size i = end; i < 2 * end - begin; i += Buffer::kLine / sizeof(double))
                    __builtin_prefetch(*cold + i);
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

    const Ring& ring_;
    std::vector<Sum> sums_;
    std::vector<Scaled> terms_;
    std::vector<const double*> cold_;
};

}  // namespace fewbits
