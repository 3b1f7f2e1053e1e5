#include "bfv/encoder.hpp"

namespace fewbits {

BfvEncoder::BfvEncoder(std::shared_ptr<const BfvRing> ring, Word t)
    : ring_(std::move(ring)), t_(t, ring_->n(), ring_->kernels()) {
    const Size n = ring_->n();
    for (const Prime& prime : ring_->primes()) require(prime.value() != t, "t must not be a prime of q");
    // Slot i of the first row is the value at psi^(3^i), and of the second row at psi^-(3^i).
    ntt_index_.resize(n);
    for (Size i = 0, exponent = 1; i < n / 2; ++i, exponent = 3 * exponent % (2 * n)) {
        ntt_index_[i] = static_cast<std::uint32_t>(bit_reversed(exponent / 2, n));
        ntt_index_[n / 2 + i] = static_cast<std::uint32_t>(bit_reversed((2 * n - exponent) / 2, n));
    }
}

Limbs BfvEncoder::coefficients(std::span<const std::int64_t> slots) const {
    require(slots.size() == ring_->n(), "a plaintext must have n slots");
    Limbs plain = ring_->limbs(1, 1);
    double* limb = plain.at(0, 0);
    for (Size i = 0; i < slots.size(); ++i) limb[ntt_index_[i]] = t_.centred_signed(slots[i]);
    t_.inverse(limb);
    return plain;
}

Diagonal BfvEncoder::encode(std::span<const std::int64_t> slots, Size level, bool kept) const {
    return {ring_, level, coefficients(slots), kept};
}

// round(Q m / t) = (Q m - r) / t with r the centred residue of Q m modulo t, which is -r / t modulo each prime of Q.
Ciphertext BfvEncoder::add_plain(const Ciphertext& source, std::span<const std::int64_t> slots) const {
    check_sources(*ring_, source.level, std::array{&source});
    const auto primes = ring_->basis().primes(source.level);
    Limbs plain = coefficients(slots);
    double* remainder = plain.at(0, 0);
    t_.sum(remainder, {{remainder, t_.centred(product(primes, t_))}});
    Ciphertext result(ring_, source.level);
    for (Size i = 0; i < source.level; ++i) {
        const Prime& prime = primes[i];
        prime.sum(result.limbs.at(0, i), {{source.limbs.at(0, i), 1}, {remainder, -prime.centred(prime.invert(t()))}});
        std::copy_n(source.limbs.at(1, i), ring_->n(), result.limbs.at(1, i));
    }
    return result;
}

std::vector<Ciphertext> BfvEncoder::add_constants(std::vector<Ciphertext> targets,
                                                  std::span<const std::int64_t> values) const {
    require(targets.size() == values.size(), "the arrays differ in length");
    ring_->for_each(targets.size(), [&](Size k) { add_constant(targets[k], values[k]); });
    return targets;
}

// This is add_plain for a plaintext whose one coefficient is the first.
void BfvEncoder::add_constant(Ciphertext& target, std::int64_t value) const {
    const auto residue = [](const Prime& prime, double x) {
        return static_cast<Word>(x < 0 ? x + prime.modulus().p : x);
    };
    if (value == 0) return;
    const auto primes = ring_->basis().primes(target.level);
    const double remainder = t_.centred(t_.multiply(residue(t_, t_.centred_signed(value)), product(primes, t_)));
    for (Size i = 0; i < target.level; ++i) {
        const Prime& prime = primes[i];
        const Word negated = residue(prime, prime.centred_signed(static_cast<std::int64_t>(-remainder)));
        double& first = *target.limbs.at(0, i);
        first = prime.centred(residue(prime, first) + prime.multiply(negated, prime.invert(t())));
    }
}

}  // namespace fewbits
