// The ring of a scheme that switches keys. Q is the product of a ciphertext's primes, and P that of the special ones.
#pragma once

#include <array>

#include "ring/ring.hpp"

namespace fewbits {

inline constexpr Size kMaxDigits = 63;

// The primes that key switching works in, as in schemes/keyswitch.py.
class KeySwitchBasis {
  public:
    KeySwitchBasis(std::span<const Prime> primes, std::span<const Prime> special, Size digit_size)
        : primes_(primes), special_(special), digit_size_(digit_size) {}

    bool operator==(const KeySwitchBasis& other) const {
        return special_.data() == other.special_.data() && special_.size() == other.special_.size() &&
               digit_size_ == other.digit_size_;
    }

    void check_level(Size level) const { require(level >= 1 && level <= primes_.size(), "the level is out of range"); }
    std::span<const Prime> primes(Size level) const { return primes_.first(level); }
    std::span<const Prime> special() const { return special_; }
    Size digit_size() const { return digit_size_; }
    Size digits(Size level) const { return (level + digit_size_ - 1) / digit_size_; }

    // A polynomial modulo Q P is called raised. It has the limbs of its level, and then those of the special primes.
    Size raised_limbs(Size level) const { return level + special_.size(); }
    const Prime& key_prime(Size index, Size level) const {
        return index < level ? primes_[index] : special_[index - level];
    }

    // The residues of a key for ciphertexts up to `level` have this shape.
    std::array<Size, 4> key_shape(Size level, Size n) const { return {digits(level), 2, raised_limbs(level), n}; }

  private:
    std::span<const Prime> primes_, special_;
    Size digit_size_;
};

// A ring with SEAL's basis: the last prime is the special one, and each other is a digit. Its ciphertexts stay in
// coefficient form, and mod_up and mod_down rely on all this.
class RingQP : public Ring {
  public:
    RingQP(Size n, const std::vector<Word>& q, const Kernels& kernels, Size cores)
        : Ring(n, counted(q), kernels, cores), basis_(primes().first(q.size() - 1), primes().last(1), 1) {}

    const KeySwitchBasis& basis() const { return basis_; }

  private:
    static const std::vector<Word>& counted(const std::vector<Word>& q) {
        require(q.size() >= 2 && q.size() <= kMaxDigits + 1, "q must have 1 to 63 data primes and the special one");
        return q;
    }

    KeySwitchBasis basis_;
};

using RingPointer = std::shared_ptr<const RingQP>;

}  // namespace fewbits
