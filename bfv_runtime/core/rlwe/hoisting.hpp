// Hoisted rotations: those of one ciphertext share its ModUp, and the ModDown is left to the caller.
#pragma once

#include "rlwe/keyswitch.hpp"

namespace fewbits {

// Ciphertexts, each with the key of its rotation. No key means no rotation.
using Rotations = std::vector<std::pair<const Ciphertext*, const SwitchKey*>>;

// Limb `index` of P times a polynomial, in NTT form.
inline void raise_limb(const RingQP& ring, double* out, const Limbs& polys, Size poly, Size index) {
    const Prime& prime = ring.primes()[index];
    prime.sum(out, {{polys.at(poly, index), prime.centred(product(ring.basis().special(), prime))}});
    prime.forward(out, out);
}

// Limb `index` of P times each rotated ciphertext, or baby step, in NTT form. All NTTs are done up front, once for all
// rotations of a ciphertext that are neighbours in `babies`.
class HoistedLimb {
  public:
    HoistedLimb(const RingQP& ring, Size level, Size index, const Rotations& babies)
        : ring_(ring), level_(level), index_(index), babies_(babies), next_with_key_(babies.size()) {
        std::vector<Size> with_key;
        for (const auto& [ciphertext, key] : babies) {
            if (sources_.empty() || sources_.back().ciphertext != ciphertext) sources_.push_back({ciphertext});
            (key ? sources_.back().rotated : sources_.back().unrotated) = true;
            if (key) with_key.push_back(source_of_.size());
            source_of_.push_back(sources_.size() - 1);
        }
        for (Size k = 0; k < with_key.size(); ++k) next_with_key_[with_key[k]] = with_key[(k + 1) % with_key.size()];
        ring.for_each(sources_.size(), [&](Size s) { transform(sources_[s]); });
    }

    // Whether the limb is zero, as one modulo P is for a baby without a key.
    bool is_zero(Size baby) const { return index_ >= level_ && !babies_[baby].second; }

    // Writes the whole limb of a baby that has a key.
    void write(Size baby, double* out0, double* out1) const {
        babies_[baby].second->multiply(out0, out1, operand(baby));
    }

    // Returns both polynomials of a baby's chunk from `begin`. Those that must be computed go to `room0` and `room1`.
    // It is fastest when it is asked for every baby in turn, and for the chunks in turn.
    std::pair<const double*, const double*> chunk(Size baby, Size begin, double* room0, double* room1) const {
        if (!babies_[baby].second) {
            const Limbs& times_p = sources_[source_of_[baby]].times_p;
            return {times_p.at(0, 0) + begin, times_p.at(1, 0) + begin};
        }
        const Size next = next_with_key_[baby], next_begin = next > baby ? begin : (begin + ring_.chunk()) % ring_.n();
        babies_[baby].second->multiply(room0, room1, operand(baby), begin, *babies_[next].second, next_begin);
        return {room0, room1};
    }

  private:
    struct Source {
        const Ciphertext* ciphertext;
        bool rotated = false, unrotated = false;
        Limbs digits = {}, times_p = {};  // times_p is P c0, and for an unrotated baby P c1 too
    };

    void transform(Source& source) const {
        const Limbs& polys = source.ciphertext->limbs;
        if (source.rotated) source.digits = mod_up(ring_, level_, index_, polys, 1);
        if (index_ >= level_) return;
        const Size count = source.unrotated ? 2 : 1;
        source.times_p = ring_.limbs(count, 1);
        ring_.for_each(count, [&](Size poly) { raise_limb(ring_, source.times_p.at(poly, 0), polys, poly, index_); });
    }

    SwitchKey::Operand operand(Size baby) const {
        const Source& source = sources_[source_of_[baby]];
        return {level_, index_, source.digits, source.times_p.empty() ? nullptr : source.times_p.at(0, 0)};
    }

    const RingQP& ring_;
    Size level_, index_;
    const Rotations& babies_;
    std::vector<Source> sources_;
    std::vector<Size> source_of_, next_with_key_;  // by baby; after the last with a key comes the first
};

}  // namespace fewbits
