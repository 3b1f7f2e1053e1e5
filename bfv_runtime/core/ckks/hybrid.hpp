// Hybrid key switching in NTT form: a digit has several primes, and so has P. See rlwe/keyswitch.hpp for the stages.
#pragma once

#include "ckks/ciphertext.hpp"
#include "ring/basis_conversion.hpp"
#include "rlwe/keyswitch.hpp"

namespace fewbits::ckks {

// An integer polynomial, known modulo the primes `from`, that can be taken modulo any of `to`. It is the one nearest
// zero, so a small polynomial stays what it is.
class Extension {
  public:
    // `limbs` are in NTT form, one for each of `from`.
    Extension(const Ring& ring, const Primes& from, const Primes& to, const std::vector<const double*>& limbs);

    // Writes the limb modulo to[index], in NTT form.
    void write(double* out, Size index) const;

  private:
    Primes to_;
    BasisConversion conversion_;
    Limbs room_;
    std::vector<double*> terms_;
};

// The digits of one polynomial, which are raised one limb at a time, so that they never all exist at once.
class ModUp {
  public:
    // `polys` must outlive this.
    ModUp(const Ring& ring, const KeySwitchBasis& basis, Size level, const Limbs& polys, Size poly);

    // Limb `index` of each raised digit.
    Limbs digits(Size index) const;

  private:
    const Ring& ring_;
    const Limbs& polys_;
    Size level_, poly_, digit_size_;
    std::vector<std::optional<Extension>> extensions_;
};

// Two polynomials modulo Q P, which stand for a ciphertext times P.
struct Raised {
    Raised(const Ring& ring, const KeySwitchBasis& in, Size at)
        : basis(in), level(at), limbs(ring.limbs(2, in.raised_limbs(at))) {}

    KeySwitchBasis basis;
    Size level;
    Limbs limbs;
};

// Adds the product of `key` and the digits to `sum`. `plus(index, room)` gives null, or a limb that joins the first
// polynomial ahead of the key's automorphism; it may use `room` for that.
void add_switched(const Ring& ring, Raised& sum, const SwitchKey& key, const ModUp& digits,
                  const std::function<const double*(Size, double*)>& plus);

// Divides one polynomial by P and by the last `drops` primes of Q, with rounding, into that polynomial of `out`.
void mod_down(const Ring& ring, const Raised& raised, Size poly, Size drops, Limbs& out, Size out_poly);

// The same for both polynomials.
Ciphertext mod_down(const ChainPointer& ring, Raised raised, Size drops);

}  // namespace fewbits::ckks
