// Slots modulo t, as SEAL's BatchEncoder lays them out, turned into what ciphertexts are multiplied by or added to.
#pragma once

#include "bfv/bfv_ring.hpp"
#include "rlwe/linear.hpp"

namespace fewbits {

class BfvEncoder {
  public:
    BfvEncoder(std::shared_ptr<const BfvRing> ring, Word t);

    const std::shared_ptr<const BfvRing>& ring() const { return ring_; }
    Word t() const { return t_.value(); }

    // `slots` holds n integers of any size, which are taken modulo t.
    Diagonal encode(std::span<const std::int64_t> slots, Size level, bool kept) const;
    Ciphertext add_plain(const Ciphertext& source, std::span<const std::int64_t> slots) const;

    // Adds values[k] to every slot of targets[k].
    std::vector<Ciphertext> add_constants(std::vector<Ciphertext> targets, std::span<const std::int64_t> values) const;

  private:
    Limbs coefficients(std::span<const std::int64_t> slots) const;
    void add_constant(Ciphertext& target, std::int64_t value) const;

    std::shared_ptr<const BfvRing> ring_;
    Prime t_;
    std::vector<std::uint32_t> ntt_index_;  // where each slot lies in a limb in NTT form
};

}  // namespace fewbits
