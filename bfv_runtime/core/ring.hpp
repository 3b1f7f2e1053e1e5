// The ring of one parameter set, and its ciphertexts. Nothing here depends on the plaintext modulus.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "prime.hpp"

namespace fewbits {

// In a sum of squares, the magnitudes of the weights add up to less than 2^kMaxGainBits.
inline constexpr int kMaxGainBits = 32;

// Q is the product of the first `level` data primes. The special prime P serves only for switching keys.
class Ring {
  public:
    // `q` is SEAL's coefficient modulus: the data primes, then the special one.
    Ring(Size n, const std::vector<Word>& q, const Kernels& kernels);
    Ring(const Ring&) = delete;  // what belongs to a ring knows it by its address

    Size n() const { return primes_[0].n(); }
    const Kernels& kernels() const { return primes_[0].kernels(); }
    Size top_level() const { return primes_.size() - 1; }
    void check_level(Size level) const { require(level >= 1 && level <= top_level(), "the level is out of range"); }

    std::span<const Prime> data_primes(Size level) const { return std::span(primes_).first(level); }
    const Prime& special() const { return primes_.back(); }

    // Limb `index` of a polynomial modulo Q P, which has level + 1 limbs.
    const Prime& extended(Size index, Size level) const { return index < level ? primes_[index] : special(); }

    // Primes outside q whose product exceeds 2^bits.
    std::span<const Prime> auxiliary_primes(double bits) const;

  private:
    std::vector<Prime> primes_, auxiliary_;
};

using RingPointer = std::shared_ptr<const Ring>;

// Two polynomials modulo Q, in coefficient form and reduced. A ciphertext never changes once it is handed out.
struct Ciphertext {
    Ciphertext(RingPointer of, Size at) : ring(std::move(of)), level(at), limbs(2, level, ring->n()) {}

    RingPointer ring;
    Size level;
    Limbs limbs;
};

using Ciphertexts = std::span<const Ciphertext* const>;

// Throws unless all of `sources` are there, and belong to `ring` at `level`.
void check_sources(const Ring& ring, Size level, Ciphertexts sources);

}  // namespace fewbits
