// The ring of one parameter set, and its ciphertexts. Nothing here depends on the plaintext modulus.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "prime.hpp"
#include "team.hpp"

namespace fewbits {

// In a sum of squares, the magnitudes of the weights add up to less than 2^kMaxGainBits.
inline constexpr int kMaxGainBits = 32;
inline constexpr Size kMaxPrimes = 64, kMaxTile = 256;

// Q is the product of the first `level` data primes. The special prime P serves only for switching keys.
class Ring {
  public:
    // `q` is SEAL's coefficient modulus: the data primes, then the special one. Work is shared by `cores`.
    Ring(Size n, const std::vector<Word>& q, const Kernels& kernels, Size cores);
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

    // 1 / q[divisor] modulo q[index], centred, for index < divisor.
    double reciprocal(Size divisor, Size index) const { return reciprocals_[divisor][index]; }

    // They must not outlive the ring.
    Limbs limbs(Size rows, Size columns) const { return {pool_, rows, columns}; }
    PackedLimbs packed_limbs(Size rows, Size columns) const { return {packed_pool_, rows, columns}; }

    // The residues of a limb that are worked on at a time, where many limbs must stay in the cache.
    Size tile() const { return std::min(n(), kMaxTile); }

    Team& team() const { return *team_; }
    void for_each(Size count, const auto& body) const { team_->for_each(count, body); }

    // body(begin, end) for ranges of whole tiles that make up a limb.
    void for_each_part(const auto& body) const {
        const Size part = std::max(tile(), n() / kParts);
        for_each(n() / part, [&](Size k) { body(k * part, (k + 1) * part); });
    }

  private:
    static constexpr Size kParts = 8;

    std::vector<Prime> primes_, auxiliary_;
    std::vector<std::vector<double>> reciprocals_;
    mutable Pool pool_, packed_pool_;
    std::unique_ptr<Team, Team::Deleter> team_;
};

using RingPointer = std::shared_ptr<const Ring>;

// Two polynomials modulo Q, in coefficient form and centred. A ciphertext never changes once it is handed out.
struct Ciphertext {
    Ciphertext(RingPointer of, Size at) : ring(std::move(of)), level(at), limbs(ring->limbs(2, level)) {}
    Ciphertext(Ciphertext&&) = default;  // and no assignment, which could let go of a ring ahead of its limbs

    RingPointer ring;
    Size level;
    Limbs limbs;
};

using Ciphertexts = std::span<const Ciphertext* const>;

// make(0) to make(count - 1), made side by side.
std::vector<Ciphertext> make_each(const Ring& ring, Size count, const auto& make) {
    std::vector<std::optional<Ciphertext>> made(count);
    ring.for_each(count, [&](Size k) { made[k].emplace(make(k)); });
    std::vector<Ciphertext> results;
    for (auto& each : made) results.push_back(std::move(*each));
    return results;
}

// Throws unless all of `sources` are there, and belong to `ring` at `level`.
void check_sources(const Ring& ring, Size level, Ciphertexts sources);

}  // namespace fewbits
