// Key switching with SEAL's keys: one digit for each data prime, and one special prime P.
//
// It comes in three parts, so that callers can share the costly first and last ones between rotations:
//   decompose     one polynomial modulo Q -> its digits, in NTT form modulo Q P;
//   SwitchKey     digits -> P times the switched ciphertext, in NTT form modulo Q P;
//   divide_by_p   such a pair -> a ciphertext.
//
// In NTT form an automorphism takes each tile of residues (Ring::tile) to one other tile, since the high bits of an
// index are the low bits of its root's exponent. So a rotation can be made tile by tile, in the cache.
#pragma once

#include "ring.hpp"

namespace fewbits {

// `level` rows of one limb, for limb `index` of Q P. Digit j is limb j of row `row` of `polys`, as a signed integer.
Limbs decompose(const Ring& ring, Size level, Size index, const Limbs& polys, Size row);

// Rounds `extended`, which is 2 rows of level + 1 limbs. Rows 0 and 1 of `plus` are added.
Ciphertext divide_by_p(const RingPointer& ring, Size level, Limbs extended, const Limbs* plus = nullptr);

// A key that takes s(X^galois) to s; or, with galois = 1, s^2 to s.
class SwitchKey {
  public:
    // What a key multiplies: the digits of limb `index`, and null or a limb that is added to the first polynomial.
    struct Operand {
        Size level, index;
        const Limbs& digits;
        const double* plus;
    };

    // `words` is [level][2][level + 1][n], in NTT form: the digits and primes of SEAL's key that `level` needs.
    SwitchKey(RingPointer ring, Size galois, Size level, const Word* words);

    // Throws unless the key serves `ring` at `level`.
    void check(const Ring& ring, Size level) const;
    Size galois() const { return galois_; }

    // The tile from `begin` of both polynomials of the product, under the automorphism. The outputs are one tile long.
    // Meanwhile it fetches the tile from `next_begin` of the key `next`.
    void multiply(double* out0, double* out1, const Operand& operand, Size begin, const SwitchKey& next,
                  Size next_begin) const;

    // The same for a whole limb. With `adds`, the product is added to the outputs, which are reduced.
    void multiply(double* out0, double* out1, const Operand& operand, bool adds = false) const;

    // The automorphism on one limb in coefficient form. out is not in.
    void substitute(double* out, const double* in) const;

  private:
    const Packed* limb(Size row, const Operand& operand) const {
        return limbs_.at(row, operand.index < operand.level ? operand.index : level_);
    }

    RingPointer ring_;
    Size galois_, level_;
    std::vector<std::uint16_t> source_;  // the automorphism in NTT form: out[i] = in[source_[i]]
    // Within each tile, the key under the inverse automorphism. A rotation then permutes its 2 results, not its digits.
    PackedLimbs limbs_;
};

}  // namespace fewbits
