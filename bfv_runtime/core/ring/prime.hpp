// One NTT-friendly prime: scalar arithmetic modulo it, and the kernels bound to it.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <initializer_list>

#include "ring/limbs.hpp"

namespace fewbits {

using Word = std::uint64_t;

bool is_prime(Word value);

// The lowest log2(n) bits of `index`, in reverse. n is 2^16 at most.
Size bit_reversed(Size index, Size n);

class Prime {
  public:
    // Throws unless n is a power of two from 128 to 65536, and `value` a prime under 2^48 that is 1 mod 2n.
    Prime(Word value, Size n, const Kernels& kernels);

    Word value() const { return value_; }
    double bits() const { return std::log2(static_cast<double>(value_)); }
    Size n() const { return n_; }
    Modulus modulus() const { return {static_cast<double>(value_), 1 / static_cast<double>(value_)}; }
    const Kernels& kernels() const { return *kernels_; }

    Word multiply(Word a, Word b) const;
    Word invert(Word a) const;
    double centred(Word a) const;
    double reciprocal(Word a) const { return centred(invert(a)); }
    double centred_signed(std::int64_t a) const;
    double centred_whole(double a) const;  // of any size; throws unless it is a whole number

    // These convert between SEAL's residues in [0, p) and ours. `load` throws on any other word.
    void load(double* limb, const Word* words) const;
    void store(Word* words, const double* limb) const;

    void forward(double* out, const double* in) const { kernels_->forward_ntt(out, in, tables()); }

    // The NTT of a polynomial in X^(n / m), from its m coefficients. Of its n residues, each run of n / m are equal,
    // and this gives one of each run. m is a power of two from 128 to n.
    void forward_runs(double* out, const double* in, Size m) const {
        kernels_->forward_ntt(out, in, {modulus(), m, roots_.as<double>(), nullptr});
    }

    void inverse(double* out, const double* in, Word factor = 1) const {
        kernels_->inverse_ntt(out, in, tables(), centred(multiply(n_inverse_, factor)));
    }
    void inverse(double* data, Word factor = 1) const { inverse(data, data, factor); }
    void sum(double* out, std::span<const Scaled> terms) const {
        kernels_->weighted_sum(out, terms.data(), terms.size(), 0, n_, modulus());
    }
    void sum(double* out, std::initializer_list<Scaled> terms) const { sum(out, {terms.begin(), terms.size()}); }

    // sum += term, for `length` reduced residues.
    void add(double* sum, const double* term, Size length) const {
        const Scaled terms[] = {{sum, 1}, {term, 1}};
        kernels_->small_sum(sum, terms, 2, 2, 0, length, modulus());
    }

  private:
    NttTables tables() const { return {modulus(), n_, roots_.as<double>(), roots_.as<double>() + n_}; }

    Word value_;
    Size n_;
    const Kernels* kernels_;
    Buffer roots_;
    Word n_inverse_;
};

// Primes of a ring that need not be neighbours in it.
using Primes = std::vector<std::reference_wrapper<const Prime>>;
Primes each_of(std::span<const Prime> primes);

// The product of the values of `primes`, modulo `modulus`. The one at `skipped` is left out.
Word product(const auto& primes, const Prime& modulus, Size skipped = SIZE_MAX) {
    Word result = 1;
    for (Size i = 0; const Prime& prime : primes) {
        if (i++ != skipped) result = modulus.multiply(result, prime.value());
    }
    return result;
}

}  // namespace fewbits
