#include "linear.hpp"

#include <algorithm>
#include <array>

namespace fewbits {
namespace {

// Residues of each rotated ciphertext that all rows work through before the next ones: they then stay in the cache.
constexpr Size kTile = 1024;

void check_rotations(const Ring& ring, Size level, std::span<const Rotated> rotations) {
    ring.check_level(level);
    for (const auto& [source, key] : rotations) {
        check_sources(ring, level, std::array{source});
        if (!key) continue;
        key->check(ring, level);
        require(key->galois() != 1, "a rotation needs a Galois key, not the relinearisation key");
    }
}

// Limb `index` of P times each rotated ciphertext, in NTT form. Babies without a key have no limb modulo P.
void rotate_limb(const Ring& ring, Size level, Size index, std::span<const Rotated> babies, Limbs& rotated) {
    const Prime& prime = ring.extended(index, level);
    const double special = prime.centred(ring.special().value());
    Limbs digits(level, 1, ring.n()), lifted(1, 1, ring.n());
    const auto lift = [&](double* out, const double* limb) {
        prime.sum(out, {{limb, special}});
        prime.forward(out, out);
    };
    const Ciphertext *lifted_from = nullptr, *decomposed = nullptr;
    for (Size b = 0; b < babies.size(); ++b) {
        const auto& [source, key] = babies[b];
        if (index < level && std::exchange(lifted_from, source) != source) {
            lift(lifted.at(0, 0), source->limbs.at(0, index));
        }
        if (key) {
            if (std::exchange(decomposed, source) != source) decompose(digits, prime, level, source->limbs, 1);
            key->multiply(rotated.at(b, 0), rotated.at(b, 1), digits, level, index,
                          index < level ? lifted.at(0, 0) : nullptr);
        } else if (index < level) {
            std::copy_n(lifted.at(0, 0), ring.n(), rotated.at(b, 0));
            lift(rotated.at(b, 1), source->limbs.at(1, index));
        }
    }
}

Ciphertext sum_of(const RingPointer& ring, Size level, Ciphertexts sources) {
    Ciphertext result(ring, level);
    std::vector<Scaled> terms(sources.size());
    for (Size i = 0; i < level; ++i) {
        for (Size row = 0; row < 2; ++row) {
            for (Size s = 0; s < sources.size(); ++s) terms[s] = {sources[s]->limbs.at(row, i), 1};
            ring->extended(i, level).scalar_sum(result.limbs.at(row, i), terms, 0, ring->n());
        }
    }
    return result;
}

std::vector<Ciphertext> divide_each_by_p(const RingPointer& ring, Size level, std::vector<Limbs>& extended) {
    std::vector<Ciphertext> results;
    for (Limbs& each : extended) {
        results.push_back(divide_by_p(ring, level, each));
        each = Limbs();
    }
    return results;
}

}  // namespace

std::vector<Ciphertext> hoisted_rotations(const RingPointer& ring, Size level, std::span<const Rotated> babies) {
    check_rotations(*ring, level, babies);
    for (const Rotated& baby : babies) require(baby.second, "a rotation needs a key");
    std::vector<Limbs> extended;
    for (Size b = 0; b < babies.size(); ++b) extended.emplace_back(2, level + 1, ring->n());
    Limbs rotated(babies.size(), 2, ring->n());
    for (Size i = 0; i <= level; ++i) {
        rotate_limb(*ring, level, i, babies, rotated);
        for (Size b = 0; b < babies.size(); ++b) {
            for (Size row = 0; row < 2; ++row) std::copy_n(rotated.at(b, row), ring->n(), extended[b].at(row, i));
        }
    }
    return divide_each_by_p(ring, level, extended);
}

// One prime at a time, so that the rotations take memory for one limb each.
std::vector<Ciphertext> diagonal_products(const RingPointer& ring, Size level, std::span<const Rotated> babies,
                                          const std::vector<std::vector<Term>>& rows) {
    check_rotations(*ring, level, babies);
    for (const auto& row : rows) {
        for (const auto& [baby, diagonal] : row) {
            require(baby < babies.size(), "a product names a rotation that is not there");
            require(diagonal && diagonal->ring == ring, "a diagonal is missing, or belongs to another ring");
            require(diagonal->level == level, "a diagonal is encoded for another level");
        }
    }
    const Size n = ring->n();
    std::vector<Limbs> sums;
    for (Size r = 0; r < rows.size(); ++r) sums.emplace_back(2, level + 1, n);
    Limbs rotated(babies.size(), 2, n);
    std::vector<std::vector<Product>> products(rows.size());
    for (Size i = 0; i <= level; ++i) {
        rotate_limb(*ring, level, i, babies, rotated);
        for (Size r = 0; r < rows.size(); ++r) {
            products[r].clear();
            for (const auto& [baby, diagonal] : rows[r]) {
                if (i == level && !babies[baby].second) continue;
                products[r].push_back({diagonal->limbs.at(0, i), rotated.at(baby, 0), rotated.at(baby, 1)});
            }
        }
        for (Size begin = 0; begin < n; begin += kTile) {
            for (Size r = 0; r < rows.size(); ++r) {
                ring->extended(i, level).dot2(sums[r].at(0, i), sums[r].at(1, i), products[r], begin,
                                              std::min(begin + kTile, n));
            }
        }
    }
    return divide_each_by_p(ring, level, sums);
}

Ciphertext rotate_sum(const RingPointer& ring, Size level, std::span<const Rotated> terms) {
    check_rotations(*ring, level, terms);
    std::vector<const Ciphertext*> unrotated;
    std::vector<Rotated> rotations;
    for (const Rotated& term : terms) term.second ? rotations.push_back(term) : unrotated.push_back(term.first);
    Ciphertext direct = sum_of(ring, level, unrotated);
    if (rotations.empty()) return direct;

    Limbs switched(2, level + 1, ring->n()), digits(level, 1, ring->n()), part(2, 1, ring->n());
    for (Size i = 0; i <= level; ++i) {
        const Prime& prime = ring->extended(i, level);
        const auto accumulate = [&](double* sum, Size row) { prime.sum(sum, {{sum, 1}, {part.at(row, 0), 1}}); };
        for (const Rotated& rotation : rotations) {
            const auto& [source, key] = rotation;
            decompose(digits, prime, level, source->limbs, 1);
            if (&rotation == &rotations.front()) {
                key->multiply(switched.at(0, i), switched.at(1, i), digits, level, i, nullptr);
            } else {
                key->multiply(part.at(0, 0), part.at(1, 0), digits, level, i, nullptr);
                for (Size row = 0; row < 2; ++row) accumulate(switched.at(row, i), row);
            }
            if (i == level) continue;
            key->substitute(part.at(0, 0), source->limbs.at(0, i));
            accumulate(direct.limbs.at(0, i), 0);
        }
    }
    return divide_by_p(ring, level, switched, &direct.limbs);
}

Ciphertext switch_modulus(const Ciphertext& source, Size level) {
    require(level >= 1 && level < source.level, "a modulus switch must go down, and leave a prime");
    const auto primes = source.ring->data_primes(source.level);
    const Size last = source.level - 1;
    Ciphertext result(source.ring, last);
    Limbs remainder(1, 1, source.ring->n());
    for (Size row = 0; row < 2; ++row) {
        primes[last].sum(remainder.at(0, 0), {{source.limbs.at(row, last), 1}});
        for (Size i = 0; i < last; ++i) {
            const double factor = primes[i].centred(primes[i].invert(primes[last].value()));
            primes[i].sum(result.limbs.at(row, i), {{source.limbs.at(row, i), factor}, {remainder.at(0, 0), -factor}});
        }
    }
    if (last > level) return switch_modulus(result, level);
    return result;
}

}  // namespace fewbits
