// Sums of limbs that are worked out side by side, a few residues at a time, so that what they share stays in the cache.
#pragma once

#include "ring.hpp"

namespace fewbits {

// Sums run in the order in which they were added. One may read, or overwrite, what an earlier one read or wrote.
class Pass {
  public:
    explicit Pass(const Ring& ring) : ring_(ring) {}

    // Kernels::weighted_sum, whose limbs may be reduced modulo other primes.
    void sum(double* out, const Prime& prime, std::span<const Scaled> terms) { add(out, &prime, terms, 0); }
    void sum(double* out, const Prime& prime, std::initializer_list<Scaled> terms) {
        sum(out, prime, std::span(terms.begin(), terms.size()));
    }

    // The same for limbs that are reduced modulo `prime`. It is faster where all factors are small.
    void scalar_sum(double* out, const Prime& prime, std::span<const Scaled> terms);

    // Kernels::rounded_sum.
    void rounded_sum(double* out, std::span<const Scaled> terms) { add(out, nullptr, terms, 0); }

    // Names a limb that the sums read or write, and that is likely to be in no cache.
    void expect(const double* limb) { cold_.push_back(limb); }

    void run() const;

  private:
    struct Sum {
        double* out;
        Modulus modulus;  // p is 0 in a rounded sum
        Size first, count;
        Size lazy;  // of Kernels::small_sum, or 0
    };

    void add(double* out, const Prime* prime, std::span<const Scaled> terms, Size lazy);
    void run_tile(Size begin, Size end) const;

    const Ring& ring_;
    std::vector<Sum> sums_;
    std::vector<Scaled> terms_;
    std::vector<const double*> cold_;
};

}  // namespace fewbits
