#include "ckks/hybrid.hpp"

namespace fewbits::ckks {

Extension::Extension(const Ring& ring, const Primes& from, const Primes& to, const std::vector<const double*>& limbs)
    : to_(to), conversion_(from, to, std::vector<Word>(to.size(), 1)), room_(ring.limbs(1, from.size() + 1)) {
    for (Size i = 0; i <= from.size(); ++i) terms_.push_back(room_.at(0, i));
    ring.for_each(from.size(), [&](Size i) {
        std::copy_n(limbs[i], ring.n(), terms_[i]);
        from[i].get().inverse(terms_[i], conversion_.punctured_inverse(i));
    });
    if (from.size() == 1) {  // a centred residue is the integer nearest zero already
        terms_.pop_back();
        return;
    }
    FusedSums fused(ring);
    conversion_.count_overflows(fused, terms_);
    fused.run();
}

void Extension::write(double* out, Size index) const {
    const Prime& prime = to_[index];
    if (terms_.size() == 1) return prime.forward(out, terms_[0]);
    prime.sum(out, conversion_.terms(index, terms_));
    prime.forward(out, out);
}

ModUp::ModUp(const Ring& ring, const KeySwitchBasis& basis, Size level, const Limbs& polys, Size poly)
    : ring_(ring),
      polys_(polys),
      level_(level),
      poly_(poly),
      digit_size_(basis.digit_size()),
      extensions_(basis.digits(level)) {
    Primes all;
    for (Size i = 0; i < basis.raised_limbs(level); ++i) all.push_back(basis.key_prime(i, level));
    ring.for_each(extensions_.size(), [&](Size j) {
        Primes own;
        std::vector<const double*> limbs;
        for (Size i = j * digit_size_; i < std::min(level, (j + 1) * digit_size_); ++i) {
            own.push_back(all[i]);
            limbs.push_back(polys.at(poly, i));
        }
        extensions_[j].emplace(ring, own, all, limbs);
    });
}

Limbs ModUp::digits(Size index) const {
    Limbs raised = ring_.limbs(extensions_.size(), 1);
    for (Size j = 0; j < extensions_.size(); ++j) {
        if (index < level_ && index / digit_size_ == j) {
            std::copy_n(polys_.at(poly_, index), ring_.n(), raised.at(j, 0));
        } else {
            extensions_[j]->write(raised.at(j, 0), index);
        }
    }
    return raised;
}

void add_switched(const Ring& ring, Raised& sum, const SwitchKey& key, const ModUp& digits,
                  const std::function<const double*(Size, double*)>& plus) {
    ring.for_each(sum.basis.raised_limbs(sum.level), [&](Size index) {
        const Limbs raised = digits.digits(index);
        Limbs room = ring.limbs(1, 1);
        const SwitchKey::Operand operand{sum.level, index, raised, plus(index, room.at(0, 0))};
        key.multiply(sum.limbs.at(0, index), sum.limbs.at(1, index), operand, true);
    });
}

// round(x / D) = (x - r) / D, with r the residue of x modulo D that is nearest zero.
void mod_down(const Ring& ring, const Raised& raised, Size poly, Size drops, Limbs& out, Size out_poly) {
    const Size kept = raised.level - drops;
    Primes divisors;
    std::vector<const double*> limbs;
    for (Size i = kept; i < raised.basis.raised_limbs(raised.level); ++i) {
        divisors.push_back(raised.basis.key_prime(i, raised.level));
        limbs.push_back(raised.limbs.at(poly, i));
    }
    const Extension remainder(ring, divisors, each_of(ring.primes().first(kept)), limbs);
    ring.for_each(kept, [&](Size i) {
        const Prime& prime = ring.primes()[i];
        const double reciprocal = prime.centred(prime.invert(product(divisors, prime)));
        double* limb = out.at(out_poly, i);
        remainder.write(limb, i);
        prime.sum(limb, {{raised.limbs.at(poly, i), reciprocal}, {limb, -reciprocal}});
    });
}

Ciphertext mod_down(const ChainPointer& ring, Raised raised, Size drops) {
    Ciphertext result(ring, raised.level - drops);
    if (raised.basis.raised_limbs(raised.level) == result.level) {
        result.limbs = std::move(raised.limbs);
    } else {
        for (const Size poly : {0, 1}) mod_down(*ring, raised, poly, drops, result.limbs, poly);
    }
    return result;
}

}  // namespace fewbits::ckks
