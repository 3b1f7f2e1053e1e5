// Basis conversion takes integers from their residues modulo primes f_i, with product F, to those modulo other primes:
//   x = sum of y_i F / f_i - v F,   y_i = x (F / f_i)^-1 mod f_i,   v = round(sum of y_i / f_i), the overflow count.
// That gives the x nearest zero. Within 2^-40 F of a tie it may give the other one, which is as good to us.
#pragma once

#include "ring/fused_sums.hpp"

namespace fewbits {

class BasisConversion {
  public:
    // The result modulo to[j] is multiplied by factors[j].
    BasisConversion(const Primes& from, const Primes& to, const std::vector<Word>& factors) : from_(from) {
        for (Size i = 0; const Prime& prime : from) inverses_.push_back(prime.invert(product(from, prime, i++)));
        for (Size j = 0; const Prime& prime : to) {
            auto& weights = weights_.emplace_back();
            for (Size i = 0; i <= from.size(); ++i) {  // at i = size nothing is skipped, and the product is F
                const double weight = prime.centred(prime.multiply(factors[j], product(from, prime, i)));
                weights.push_back(i < from.size() ? weight : -weight);
            }
            ++j;
        }
    }
    BasisConversion(std::span<const Prime> from, std::span<const Prime> to, const std::vector<Word>& factors)
        : BasisConversion(each_of(from), each_of(to), factors) {}

    // (F / f_i)^-1 mod f_i, by which the caller multiplies x to get y_i.
    Word punctured_inverse(Size i) const { return inverses_[i]; }

    // Writes the results modulo to[first + k] to outs[k], unless that is null. `limbs` are those of each y_i.
    void write(const Ring& ring, std::span<double* const> outs, const Primes& to, Size first,
               const double* const* limbs) const {
        std::vector<double> fractions;
        for (const Prime& prime : from_) fractions.push_back(prime.modulus().inverse);
        std::vector<Conversion::Target> targets;
        for (Size k = 0; k < outs.size(); ++k) {
            if (outs[k]) targets.push_back({outs[k], weights_[first + k].data(), to[first + k].get().modulus()});
        }
        const Conversion conversion{limbs, fractions.data(), from_.size(), targets.data(), targets.size()};
        if (!targets.empty())
            ring.for_each_range([&](Size begin, Size end) { ring.kernels().convert(conversion, begin, end); });
    }

    // The same in parts, to be fused with other sums. This adds the sum for v to `fused`. The limbs are those of each
    // y_i, and last the one that v is written to.
    void count_overflows(FusedSums& fused, std::span<double* const> limbs) const {
        std::vector<Scaled> fractions;
        for (Size i = 0; i < from_.size(); ++i) fractions.push_back({limbs[i], from_[i].get().modulus().inverse});
        fused.rounded_sum(limbs.back(), fractions);
    }

    // The terms whose sum is the result modulo to[j].
    std::vector<Scaled> terms(Size j, std::span<double* const> limbs) const {
        std::vector<Scaled> terms;
        for (Size i = 0; i < limbs.size(); ++i) terms.push_back({limbs[i], weights_[j][i]});
        return terms;
    }

  private:
    Primes from_;
    std::vector<Word> inverses_;
    std::vector<std::vector<double>> weights_;
};

}  // namespace fewbits
