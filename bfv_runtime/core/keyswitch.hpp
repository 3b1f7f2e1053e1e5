// Key switching with SEAL's keys: one digit for each data prime, and one special prime P.
//
// It comes in three parts, so that callers can share the costly first and last ones between rotations:
//   decompose     one polynomial modulo Q -> its digits, in NTT form modulo Q P;
//   SwitchKey     digits -> P times the switched ciphertext, in NTT form modulo Q P;
//   divide_by_p   such a pair -> a ciphertext.
#pragma once

#include "ring.hpp"

namespace fewbits {

// Fills `digits`, which has `level` rows of one limb, for one prime of Q P. Digit j is limb j of row `row` of `polys`,
// taken as a signed integer.
void decompose(Limbs& digits, const Prime& prime, Size level, const Limbs& polys, Size row);

// Rounds `extended`, which is 2 rows of level + 1 limbs, and overwrites it. Rows 0 and 1 of `plus` are added.
Ciphertext divide_by_p(const RingPointer& ring, Size level, Limbs& extended, const Limbs* plus = nullptr);

// A key that takes s(X^galois) to s; or, with galois = 1, s^2 to s.
class SwitchKey {
  public:
    // `words` is [level][2][level + 1][n], in NTT form: the digits and primes of SEAL's key that `level` needs.
    SwitchKey(RingPointer ring, Size galois, Size level, const Word* words);

    // Throws unless the key serves `ring` at `level`.
    void check(const Ring& ring, Size level) const;
    Size galois() const { return galois_; }

    // Limb `index` of both polynomials of the key's product with that limb's `digits`, under the automorphism.
    // `plus`, if not null, is a limb in NTT form that joins the first polynomial ahead of the automorphism.
    void multiply(double* out0, double* out1, const Limbs& digits, Size level, Size index, const double* plus) const;

    // The automorphism on one limb in coefficient form. out is not in.
    void substitute(double* out, const double* in) const;

  private:
    RingPointer ring_;
    Size galois_, level_;
    std::vector<std::uint16_t> source_;  // the automorphism in NTT form: out[i] = in[source_[i]]
    // The key under the inverse automorphism. A rotation then permutes its 2 results, and not each of its digits.
    Limbs limbs_;
};

}  // namespace fewbits
