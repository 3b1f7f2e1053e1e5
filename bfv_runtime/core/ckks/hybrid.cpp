#include "ckks/hybrid.hpp"

namespace fewbits::ckks {

Extension::Extension(const Ring& ring, const Primes& from, const Primes& to, std::span<const double* const> limbs,
                     std::vector<double*> room)
    : ring_(ring), to_(to), conversion_(from, to, std::vector<Word>(to.size(), 1)), terms_(std::move(room)) {
    ring.for_each(from.size(),
                  [&](Size i) { from[i].get().inverse(terms_[i], limbs[i], conversion_.punctured_inverse(i)); });
}

// With one prime, a centred residue is the integer nearest zero already.
void Extension::write(std::span<double* const> outs, Size first) const {
    if (terms_.size() > 1) conversion_.write(ring_, outs, to_, first, terms_.data());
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
        std::vector<const double*> limbs;
        std::vector<double*> room;
        for (Size i = j * digit_size_; digit_of(i) == j; ++i) {
            own.push_back(all[i]), limbs.push_back(polys.at(poly, i)), room.push_back(room_.at(0, i));
        }
        extensions_[j].emplace(ring, own, all, limbs, room);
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

void add_switched(const Ring& ring, Raised& sum, const SwitchKey& key, const ModUp& mod_up, const Limbs& plus,
                  Size limbs) {
    for_each_group(ring, sum.basis.raised_limbs(sum.level), [&](Size first, Size count) {
        const std::vector<Limbs> digits = mod_up.digits(first, count);
        for (Size index = first; index < first + count; ++index) {
            const auto operand =
                mod_up.operand(index, digits[index - first], index < limbs ? plus.at(0, index) : nullptr);
            key.multiply(sum.limbs.at(0, index), sum.limbs.at(1, index), operand, true);
        }
    });
}

Extension remainder(const Ring& ring, const KeySwitchBasis& basis, Size level, Size drops, std::vector<double*> limbs) {
    const Size kept = level - drops;
    Primes divisors;
    for (Size k = 0; k < limbs.size(); ++k) {
        const Prime& prime = divisors.emplace_back(basis.key_prime(kept + k, level));
        if (k < drops) prime.sum(limbs[k], {{limbs[k], prime.centred(product(basis.special(), prime))}});
    }
    return {ring, divisors, each_of(ring.primes().first(kept)), limbs, limbs};
}

// round(x / D) = (x - r) / D, with r the residue of x modulo D that is nearest zero.
void mod_down(const Ring& ring, Raised& raised, Size poly, Size drops, Limbs& out, Size out_poly) {
    const Size level = raised.level, kept = level - drops;
    const Extension rest =
        remainder(ring, raised.basis, level, drops, raised.limbs.range(poly, kept, raised.basis.raised_limbs(level)));
    for_each_group(ring, kept, [&](Size first, Size count) {
        rest.write(out.range(out_poly, first, first + count), first);
        for (Size i = first; i < first + count; ++i) {
            const Prime& prime = ring.primes()[i];
            const auto [carried, factor] = Quotient(ring, raised.basis, level, drops, prime);
            prime.sum(out.at(out_poly, i), {{raised.limbs.at(poly, i), prime.centred(factor)},
                                            {out.at(out_poly, i), prime.centred(prime.multiply(carried, factor))}});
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
