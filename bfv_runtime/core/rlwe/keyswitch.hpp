// Key switching comes in three stages, so that rotations can share the costly first and last ones:
//   mod_up      one polynomial modulo Q -> its digits, in NTT form modulo Q P;
//   SwitchKey   digits -> P times the switched ciphertext, in NTT form modulo Q P;
//   mod_down    such a pair of polynomials -> a ciphertext.
//
// In NTT form an automorphism takes each chunk of residues (Ring::chunk) to one other chunk, since the high bits of an
// index are the low bits of its root's exponent. So a rotation can be made chunk by chunk, in the cache.
#pragma once

#include "rlwe/ciphertext.hpp"

namespace fewbits {

// Limb `index` of each raised digit of polynomial `poly`. Digit j is that polynomial's limb j, as a signed integer.
Limbs mod_up(const RingQP& ring, Size level, Size index, const Limbs& polys, Size poly);

// Divides two raised polynomials by P, with rounding, and adds the first two polynomials of `plus`.
Ciphertext mod_down(const RingPointer& ring, Size level, const Limbs& raised, const Limbs* plus = nullptr);

// A key that takes a secret t(X^galois) to s. For a rotation t is s, and for relinearisation s^2 with galois = 1.
class SwitchKey {
  public:
    // What a key multiplies: the digits of limb `index`, and null or a limb that is added to the first polynomial.
    struct Operand {
        Size level, index;
        const Limbs& digits;
        const double* plus;
        Size own = SIZE_MAX;  // a digit that needed no raising to this limb, and lies at `own_limb`
        const double* own_limb = nullptr;
    };

    // `words` holds the digits and primes that `level` needs, in NTT form and of the basis's key_shape.
    // With `divided`, products with the key come out divided by P in their limbs modulo Q.
    SwitchKey(std::shared_ptr<const Ring> ring, const KeySwitchBasis& basis, Size galois, Size level, const Word* words,
              bool divided = false);

    // Throws unless the key serves `ring` at `level`.
    void check(const Ring& ring, Size level) const;
    const KeySwitchBasis& basis() const { return basis_; }
    Size galois() const { return galois_; }

    // The terms of the product for the chunk from `begin`, one for each digit, and how many those are.
    Size terms(KeyProduct* out, const Operand& operand, Size begin, const SwitchKey& next, Size next_begin) const;

    // Writes the chunk from `begin` of both polynomials of the product, under the automorphism, to outputs of that
    // length. Meanwhile it fetches the chunk from `next_begin` of the key `next`.
    void multiply(double* out0, double* out1, const Operand& operand, Size begin, const SwitchKey& next,
                  Size next_begin) const;

    // Writes a whole limb of the product. With `adds`, the product is added to the outputs, which are reduced.
    void multiply(double* out0, double* out1, const Operand& operand, bool adds = false) const;

  private:
    const Packed* limb(Size poly, const Operand& operand) const {
        return limbs_.at(poly, operand.index < operand.level ? operand.index : level_ + operand.index - operand.level);
    }

    std::shared_ptr<const Ring> ring_;
    KeySwitchBasis basis_;
    Size galois_, level_;
    std::vector<Index> source_;  // the automorphism in NTT form: out[i] = in[source_[i]]
    // Each chunk is stored under the inverse automorphism, so a rotation permutes its 2 results and not its digits.
    PackedLimbs limbs_;
};

}  // namespace fewbits
