// Hybrid key switching in NTT form: a digit has several primes, and so has P. See rlwe/keyswitch.hpp for the stages.
#pragma once

#include "ckks/ciphertext.hpp"
#include "ring/basis_conversion.hpp"
#include "rlwe/keyswitch.hpp"

namespace fewbits::ckks {

// Limbs are converted this many at a time, so that what they are made from is read from memory once for all of them.
inline constexpr Size kGroup = 6;
static_assert(kGroup <= kMaxTargets && kMaxDigits < kMaxSources);

// An integer polynomial, known modulo the primes `from`, that can be taken modulo any of `to`. It is the one nearest
// zero, so a small polynomial stays what it is.
class Extension {
  public:
    // `limbs` are in NTT form, one for each of `from`. It works in those of `room`, which may be the same ones, and
    // must outlive this.
    Extension(const Ring& ring, const Primes& from, const Primes& to, std::span<const double* const> limbs,
              std::vector<double*> room);

    // Writes the limb modulo to[first + k] to outs[k], in NTT form, unless that is null.
    void write(std::span<double* const> outs, Size first) const;

  private:
    const Ring& ring_;
    Primes to_;
    BasisConversion conversion_;
    std::vector<double*> terms_;
};

// The digits of one polynomial. They are raised a few limbs at a time, so that they never all exist at once.
class ModUp {
  public:
    // `polys` must outlive this.
    ModUp(const Ring& ring, const KeySwitchBasis& basis, Size level, const Limbs& polys, Size poly);

    // For each of `count` limbs from `first`, that limb of each raised digit.
    std::vector<Limbs> digits(Size first, Size count) const;

    // What a key multiplies in limb `index`.
    SwitchKey::Operand operand(Size index, const Limbs& digits, const double* plus) const;

  private:
    Size digit_of(Size index) const { return index < level_ ? index / digit_size_ : SIZE_MAX; }

    const Ring& ring_;
    const Limbs& polys_;
    Size level_, poly_, digit_size_;
    Limbs room_;
    std::vector<std::optional<Extension>> extensions_;
};

// Runs body(first, count) on groups of about equal size that make up `limbs`.
void for_each_group(const Ring& ring, Size limbs, const auto& body) {
    const Size groups = (limbs + kGroup - 1) / kGroup;
    ring.for_each(groups, [&](Size k) { body(k * limbs / groups, (k + 1) * limbs / groups - k * limbs / groups); });
}

// Two polynomials modulo Q P, which stand for a ciphertext times P. Their limbs modulo Q are held divided by P, so
// a ciphertext joins them as it is.
struct Raised {
    Raised(const Ring& ring, const KeySwitchBasis& in, Size at)
        : basis(in), level(at), limbs(ring.limbs(2, in.raised_limbs(at))) {}

    KeySwitchBasis basis;
    Size level;
    Limbs limbs;
};

// Adds the product of `key` and the digits to `sum`. The first `limbs` limbs of the first polynomial of `plus` join
// that of the product ahead of the key's automorphism.
void add_switched(const Ring& ring, Raised& sum, const SwitchKey& key, const ModUp& mod_up, const Limbs& plus,
                  Size limbs);

// What is left of a raised polynomial when it is divided by P and by the last `drops` primes of Q, modulo the other
// primes. `limbs` are its own for those divisors, and are overwritten.
Extension remainder(const Ring& ring, const KeySwitchBasis& basis, Size level, Size drops, std::vector<double*> limbs);

// With r for the remainder, a limb x of a raised polynomial becomes (x + carried r) factor in the rounded quotient.
struct Quotient {
    Quotient(const Ring& ring, const KeySwitchBasis& basis, Size level, Size drops, const Prime& prime)
        : carried(prime.value() - prime.invert(product(basis.special(), prime))),
          factor(prime.invert(product(ring.primes().subspan(level - drops, drops), prime))) {}

    Word carried, factor;
};

// Divides one polynomial by P and by the last `drops` primes of Q, with rounding, into that polynomial of `out`.
// It overwrites that of `raised`.
void mod_down(const Ring& ring, Raised& raised, Size poly, Size drops, Limbs& out, Size out_poly);

// The same for both polynomials.
Ciphertext mod_down(const ChainPointer& ring, Raised raised, Size drops);

}  // namespace fewbits::ckks
