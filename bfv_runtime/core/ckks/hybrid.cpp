#include "ckks/hybrid.hpp"

namespace fewbits::ckks {

Extension::Extension(const Ring& ring, const Primes& from, const Primes& to, std::vector<double*> limbs)
    : ring_(ring), to_(to), conversion_(from, to, std::vector<Word>(to.size(), 1)), terms_(std::move(limbs)) {
    ring.for_each(from.size(), [&](Size i) { from[i].get().inverse(terms_[i], conversion_.punctured_inverse(i)); });
    if (from.size() == 1) return;  // a centred residue is the integer nearest zero already
    overflows_ = ring.limbs(1, 1);
    terms_.push_back(overflows_.at(0, 0));
    FusedSums fused(ring);
    for (const double* term : terms_) fused.expect(term);
    conversion_.count_overflows(fused, terms_);
    fused.run();
}

void Extension::write(std::span<double* const> outs, Size first) const {
    if (terms_.size() > 1) {
        FusedSums fused(ring_);
        for (const double* term : terms_) fused.expect(term);
        for (Size k = 0; k < outs.size(); ++k) {
            if (outs[k]) fused.sum(outs[k], to_[first + k], conversion_.terms(first + k, terms_));
        }
        fused.run();
    }
    ring_.for_each(outs.size(), [&](Size k) {
        if (outs[k]) to_[first + k].get().forward(outs[k], terms_.size() > 1 ? outs[k] : terms_[0]);
    });
}

ModUp::ModUp(const Ring& ring, const KeySwitchBasis& basis, Size level, const Limbs& polys, Size poly)
    : ring_(ring),
      polys_(polys),
      level_(level),
      poly_(poly),
      digit_size_(basis.digit_size()),
      room_(ring.limbs(1, level)),
      extensions_(basis.digits(level)) {
    Primes all;
    for (Size i = 0; i < basis.raised_limbs(level); ++i) all.push_back(basis.key_prime(i, level));
    ring.for_each(extensions_.size(), [&](Size j) {
        Primes own;
        std::vector<double*> limbs;
        for (Size i = j * digit_size_; digit_of(i) == j; ++i) {
            own.push_back(all[i]);
            limbs.push_back(room_.at(0, i));
            std::copy_n(polys.at(poly, i), ring.n(), limbs.back());
        }
        extensions_[j].emplace(ring, own, all, limbs);
    });
}

std::vector<Limbs> ModUp::digits(Size first, Size count) const {
    std::vector<Limbs> raised;
    for (Size k = 0; k < count; ++k) raised.push_back(ring_.limbs(extensions_.size(), 1));
    ring_.for_each(extensions_.size(), [&](Size j) {
        std::vector<double*> outs;
        for (Size k = 0; k < count; ++k) outs.push_back(digit_of(first + k) == j ? nullptr : raised[k].at(j, 0));
        extensions_[j]->write(outs, first);
    });
    return raised;
}

SwitchKey::Operand ModUp::operand(Size index, const Limbs& digits, const double* plus) const {
    return {level_, index, digits, plus, digit_of(index), index < level_ ? polys_.at(poly_, index) : nullptr};
}

void add_switched(const Ring& ring, Raised& sum, const SwitchKey& key, const ModUp& mod_up,
                  const std::function<const double*(Size, double*)>& plus) {
    for_each_group(ring, sum.basis.raised_limbs(sum.level), [&](Size first, Size count) {
        const std::vector<Limbs> digits = mod_up.digits(first, count);
        Limbs room = ring.limbs(1, 1);
        for (Size index = first; index < first + count; ++index) {
            const auto operand = mod_up.operand(index, digits[index - first], plus(index, room.at(0, 0)));
            key.multiply(sum.limbs.at(0, index), sum.limbs.at(1, index), operand, true);
        }
    });
}

// round(x / D) = (x - r) / D, with r the residue of x modulo D that is nearest zero.
void mod_down(const Ring& ring, Raised& raised, Size poly, Size drops, Limbs& out, Size out_poly) {
    const Size kept = raised.level - drops;
    Primes divisors;
    std::vector<double*> limbs, outs;
    for (Size i = kept; i < raised.basis.raised_limbs(raised.level); ++i) {
        divisors.push_back(raised.basis.key_prime(i, raised.level));
        limbs.push_back(raised.limbs.at(poly, i));
    }
    for (Size i = 0; i < kept; ++i) outs.push_back(out.at(out_poly, i));
    const Extension remainder(ring, divisors, each_of(ring.primes().first(kept)), limbs);
    for_each_group(ring, kept, [&](Size first, Size count) {
        remainder.write(std::span(outs).subspan(first, count), first);
        for (Size i = first; i < first + count; ++i) {
            const Prime& prime = ring.primes()[i];
            const double reciprocal = prime.centred(prime.invert(product(divisors, prime)));
            prime.sum(outs[i], {{raised.limbs.at(poly, i), reciprocal}, {outs[i], -reciprocal}});
        }
    });
}

Ciphertext mod_down(const ChainPointer& ring, Raised raised, Size drops) {
    Ciphertext result(ring, raised.level - drops);
    if (raised.basis.raised_limbs(raised.level) == result.level) {
        result.limbs = std::move(raised.limbs);
    } else {
        ring->for_each(2, [&](Size poly) { mod_down(*ring, raised, poly, drops, result.limbs, poly); });
    }
    return result;
}

}  // namespace fewbits::ckks
