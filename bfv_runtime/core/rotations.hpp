// Rotations of ciphertexts, ahead of their division by P.
#pragma once

#include <utility>

#include "keyswitch.hpp"

namespace fewbits {

// A ciphertext, and the key of its rotation. No key means no rotation.
using Rotated = std::pair<const Ciphertext*, const SwitchKey*>;

// Throws unless all ciphertexts and keys serve `ring` at `level`.
void check_rotations(const Ring& ring, Size level, std::span<const Rotated> rotations);

// Limb `index` of P times each rotated ciphertext, in NTT form. All NTTs are done up front, once for all rotations of
// a ciphertext that are neighbours in `babies`.
class HoistedLimb {
  public:
    HoistedLimb(const Ring& ring, Size level, Size index, std::span<const Rotated> babies);

    // Whether the limb is zero, as that modulo P is for a baby without a key.
    bool is_zero(Size baby) const { return index_ == level_ && !babies_[baby].second; }

    // The whole limb of a baby that has a key.
    void write(Size baby, double* out0, double* out1) const;

    // Both polynomials of a baby's tile from `begin`: where they are already, or else in the tiles `room0` and `room1`.
    // It is fastest when it is asked for every baby in turn, and for the tiles in turn.
    std::pair<const double*, const double*> tile(Size baby, Size begin, double* room0, double* room1) const;

  private:
    struct Source {
        const Ciphertext* ciphertext;
        bool rotated = false, unrotated = false;
        Limbs digits = {}, lifted = {};  // the latter is P c0, and for an unrotated baby P c1 too
    };

    void transform(Source& source) const;
    SwitchKey::Operand operand(Size baby) const;

    const Ring& ring_;
    Size level_, index_;
    std::span<const Rotated> babies_;
    std::vector<Source> sources_;
    std::vector<Size> source_of_, next_with_key_;  // of each baby; the last with a key is followed by the first
};

}  // namespace fewbits
