// Slots modulo t, as SEAL's BatchEncoder lays them out, turned into what ciphertexts are multiplied by or added to.
#pragma once

#include "ring.hpp"

namespace fewbits {

// A plaintext that multiplies: one polynomial modulo Q P, in NTT form.
struct Diagonal {
    RingPointer ring;
    Size level;
    PackedLimbs limbs;
};

class Encoder {
  public:
    Encoder(RingPointer ring, Word t);

    const RingPointer& ring() const { return ring_; }
    Word t() const { return t_.value(); }

    // `slots` holds n integers of any size, which are taken modulo t.
    Diagonal encode(std::span<const std::int64_t> slots, Size level) const;
    Ciphertext add_plain(const Ciphertext& source, std::span<const std::int64_t> slots) const;

    // Adds `value` to every slot of a ciphertext that has not been handed out yet.
    void add_constant(Ciphertext& target, std::int64_t value) const;

  private:
    Limbs coefficients(std::span<const std::int64_t> slots) const;

    RingPointer ring_;
    Prime t_;
    std::vector<std::uint32_t> ntt_index_;  // of each slot
};

}  // namespace fewbits
