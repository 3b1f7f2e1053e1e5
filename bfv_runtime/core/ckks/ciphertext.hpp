// CKKS's ring and its ciphertexts. The core knows no scales: it does exact arithmetic on polynomials, and rounds where
// it divides by primes. program/circuit.py says what the polynomials stand for.
#pragma once

#include "rlwe/ring_qp.hpp"

namespace fewbits::ckks {

// One chain of primes. A ciphertext has the first few, and a key takes the ones after its own as its special primes.
class Chain : public Ring {
  public:
    Chain(Size n, const std::vector<Word>& q, const Kernels& kernels, Size cores)
        : Ring(n, counted(q), kernels, cores), ones_(limbs(1, 1)) {
        std::fill_n(ones_.at(0, 0), n, 1);
    }

    // The basis of a key for ciphertexts up to `level`.
    KeySwitchBasis basis(Size level, Size special, Size digit_size) const {
        const Size count = primes().size();
        require(level >= 1 && level < count && special >= 1 && special <= count - level, "a key's primes are amiss");
        require(digit_size >= 1 && digit_size <= level, "a key's digits are amiss");
        return {primes().first(level), primes().subspan(level, special), digit_size};
    }

    // The basis of work that switches no key.
    KeySwitchBasis no_basis() const { return {primes(), {}, 1}; }

    // The polynomial 1 in NTT form, modulo any prime.
    const double* ones() const { return ones_.at(0, 0); }

  private:
    static const std::vector<Word>& counted(const std::vector<Word>& q) {
        require(!q.empty() && q.size() <= kMaxDigits, "q must have 1 to 63 primes");
        return q;
    }

    Limbs ones_;
};

using ChainPointer = std::shared_ptr<const Chain>;

// Two polynomials in NTT form, centred. An operation at a lower level reads only their first limbs.
struct Ciphertext {
    Ciphertext(ChainPointer of, Size at) : ring(std::move(of)), level(at), limbs(ring->limbs(2, level)) {}
    Ciphertext(Ciphertext&&) = default;  // and no assignment, which could let go of a ring ahead of its limbs

    ChainPointer ring;
    Size level;
    Limbs limbs;
};

using Ciphertexts = std::vector<const Ciphertext*>;

// Ciphertexts, each times a whole number.
using Multiples = std::vector<std::pair<const Ciphertext*, double>>;

// Throws unless an operation can read `sources` at `level`, and then divide by its last `drops` primes.
inline void check_operands(const Chain& ring, Size level, Size drops, const Ciphertexts& sources) {
    require(drops < level && level <= ring.primes().size(), "the level is out of range");
    for (const Ciphertext* source : sources) {
        require(source && source->ring.get() == &ring, "a ciphertext is missing, or belongs to another ring");
        require(source->level >= level, "a ciphertext is at a lower level than the operation");
    }
}

// The terms of limb `index` of polynomial `poly` in the sum of `multiples` and a constant.
inline std::vector<Scaled> limb_terms(const Chain& ring, const Multiples& multiples, double constant, Size poly,
                                      Size index) {
    const Prime& prime = ring.primes()[index];
    std::vector<Scaled> terms;
    for (const auto& [source, whole] : multiples)
        terms.push_back({source->limbs.at(poly, index), prime.centred_whole(whole)});
    if (poly == 0 && constant != 0) terms.push_back({ring.ones(), prime.centred_whole(constant)});
    return terms;
}

}  // namespace fewbits::ckks
