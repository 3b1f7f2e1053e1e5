#pragma once

#include <mutex>
#include <optional>

#include "rlwe/ring_qp.hpp"

namespace fewbits {

// Divides a polynomial modulo Q P, in NTT form, by P with rounding, and adds that polynomial of `plus`.
// round(x / P) = (x - r) / P, with r the centred residue of x modulo P.
inline void divide_by_special(const RingQP& ring, Size level, Size poly, Limbs& out, const Limbs& raised,
                              const Limbs* plus) {
    Limbs remainder = ring.limbs(1, 1);
    ring.basis().special()[0].inverse(remainder.at(0, 0), raised.at(poly, level));
    ring.for_each(level, [&](Size i) {
        const Prime& prime = ring.primes()[i];
        const double factor = ring.reciprocal(ring.primes().size() - 1, i);
        prime.inverse(out.at(poly, i), raised.at(poly, i));
        const Scaled terms[] = {
            {out.at(poly, i), factor}, {remainder.at(0, 0), -factor}, {plus ? plus->at(poly, i) : nullptr, 1}};
        prime.sum(out.at(poly, i), std::span(terms, plus ? 3 : 2));
    });
}

// Two polynomials modulo Q, in coefficient form and centred. A ciphertext never changes once it is handed out.
//
// A rotation needs only the second in that form. So after one, the first may still be raised: times P, modulo Q P and
// in NTT form. A further sum of rotations takes it as it is, and anything else must `settle` it before it reads
// `limbs`.
class Ciphertext {
  public:
    Ciphertext(RingPointer of, Size at) : ring(std::move(of)), level(at), limbs(ring->limbs(2, level)) {}
    Ciphertext(Ciphertext&&) = default;  // and no assignment, which could let go of a ring ahead of its limbs

    // The ciphertext that two raised polynomials stand for, plus the second polynomial of `plus`.
    Ciphertext(RingPointer of, Size at, Limbs raised, const Limbs* plus = nullptr) : Ciphertext(std::move(of), at) {
        divide_by_special(*ring, level, 1, limbs, raised, plus);
        raised.keep_first();
        unsettled_ = std::make_unique<Unsettled>();
        unsettled_->first = std::make_shared<Limbs>(std::move(raised));
    }

    // The first polynomial, if it is still raised.
    std::shared_ptr<const Limbs> raised_first() const {
        if (!unsettled_) return {};
        const std::lock_guard lock(unsettled_->mutex);
        return unsettled_->first;
    }

    void settle() const {
        if (!unsettled_) return;
        const std::lock_guard lock(unsettled_->mutex);
        if (unsettled_->first) divide_by_special(*ring, level, 0, limbs, *unsettled_->first, nullptr);
        unsettled_->first.reset();
    }

    RingPointer ring;
    Size level;
    mutable Limbs limbs;

  private:
    struct Unsettled {
        std::mutex mutex;
        std::shared_ptr<const Limbs> first;
    };

    std::unique_ptr<Unsettled> unsettled_;
};

using Ciphertexts = std::vector<const Ciphertext*>;

// Returns make(0) to make(count - 1), which are made side by side.
auto make_each(const Ring& ring, Size count, const auto& make) {
    using Made = decltype(make(count));
    std::vector<std::optional<Made>> made(count);
    ring.for_each(count, [&](Size k) { made[k].emplace(make(k)); });
    std::vector<Made> results;
    for (auto& each : made) results.push_back(std::move(*each));
    return results;
}

// Throws unless all of `sources` are there, and belong to `ring` at `level`.
inline void check_unsettled(const RingQP& ring, Size level, std::span<const Ciphertext* const> sources) {
    ring.basis().check_level(level);
    for (const Ciphertext* source : sources) {
        require(source && source->ring.get() == &ring, "a ciphertext is missing, or belongs to another ring");
        require(source->level == level, "a ciphertext is at another level than the operation");
    }
}

// The same, and settles them.
inline void check_sources(const RingQP& ring, Size level, std::span<const Ciphertext* const> sources) {
    check_unsettled(ring, level, sources);
    for (const Ciphertext* source : sources) source->settle();
}

}  // namespace fewbits
