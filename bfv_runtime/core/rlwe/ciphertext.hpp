#pragma once

#include <optional>

#include "rlwe/ring_qp.hpp"

namespace fewbits {

// Two polynomials modulo Q, in coefficient form and centred. A ciphertext never changes once it is handed out.
struct Ciphertext {
    Ciphertext(RingPointer of, Size at) : ring(std::move(of)), level(at), limbs(ring->limbs(2, level)) {}
    Ciphertext(Ciphertext&&) = default;  // and no assignment, which could let go of a ring ahead of its limbs

    RingPointer ring;
    Size level;
    Limbs limbs;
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
inline void check_sources(const RingQP& ring, Size level, std::span<const Ciphertext* const> sources) {
    ring.basis().check_level(level);
    for (const Ciphertext* source : sources) {
        require(source && source->ring.get() == &ring, "a ciphertext is missing, or belongs to another ring");
        require(source->level == level, "a ciphertext is at another level than the operation");
    }
}

}  // namespace fewbits
