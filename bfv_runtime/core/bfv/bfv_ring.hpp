// BFV's ring, which adds the auxiliary primes B that products are computed in. All plaintext moduli share it.
#pragma once

#include "rlwe/ring_qp.hpp"

namespace fewbits {

// In a sum of squares, the magnitudes of the weights add up to less than 2^kMaxGainBits.
inline constexpr int kMaxGainBits = 32;

class BfvRing : public RingQP {
  public:
    BfvRing(Size n, const std::vector<Word>& q, const Kernels& kernels, Size cores) : RingQP(n, q, kernels, cores) {
        // This is more than the top level needs with the largest plaintext modulus and gain.
        double bits = needed_bits(primes(), std::ldexp(2, kMaxPrimeBits + kMaxGainBits));
        for (Word value = (Word{1} << kMaxPrimeBits) - 2 * n + 1; bits > 0; value -= 2 * n) {
            if (!is_prime(value) || std::ranges::count(q, value)) continue;
            bits -= auxiliary_.emplace_back(value, n, kernels).bits();
        }
    }

    // The fewest primes that make B > 2 gain t n Q, as tensor.hpp needs.
    std::span<const Prime> auxiliary_primes(Size level, Word t, double gain) const {
        double bits = needed_bits(basis().primes(level), gain * static_cast<double>(t));
        Size count = 0;
        while (bits >= 0) bits -= auxiliary_.at(count++).bits();
        return std::span(auxiliary_).first(count);
    }

  private:
    // log2(2 factor n Q)
    double needed_bits(std::span<const Prime> q, double factor) const {
        double bits = 1 + std::log2(factor * static_cast<double>(n()));
        for (const Prime& prime : q) bits += prime.bits();
        return bits;
    }

    std::vector<Prime> auxiliary_;
};

}  // namespace fewbits
