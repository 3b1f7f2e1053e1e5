#include "rlwe/linear.hpp"

#include <map>
#include <utility>

#include "ring/fused_sums.hpp"

namespace fewbits {
namespace {

// A product fetches the diagonal of the one this many places on, which is time enough for memory to answer.
constexpr Size kAhead = 16;

void check_rotations(const RingQP& ring, Size level, const Rotations& rotations) {
    ring.basis().check_level(level);
    for (const auto& [source, key] : rotations) {
        check_unsettled(ring, level, std::array{source});
        if (!key) continue;
        key->check(ring, level);
        require(key->galois() != 1, "a rotation needs a Galois key, not the relinearisation key");
    }
}

// The polynomials before `first_poly` are not written.
Ciphertext sum_of(const RingPointer& ring, Size level, const Ciphertexts& sources, Size first_poly) {
    Ciphertext result(ring, level);
    FusedSums fused(*ring);
    std::vector<Scaled> terms(sources.size());
    for (Size i = 0; i < level; ++i) {
        for (Size poly = first_poly; poly < 2; ++poly) {
            for (Size s = 0; s < sources.size(); ++s) terms[s] = {sources[s]->limbs.at(poly, i), 1};
            fused.scalar_sum(result.limbs.at(poly, i), ring->primes()[i], terms);
        }
    }
    fused.run();
    return result;
}

std::vector<Limbs> raised_pairs(const RingQP& ring, Size level, Size count) {
    std::vector<Limbs> pairs;
    for (Size k = 0; k < count; ++k) pairs.push_back(ring.limbs(2, ring.basis().raised_limbs(level)));
    return pairs;
}

std::vector<Ciphertext> mod_down_each(const RingPointer& ring, Size level, std::vector<Limbs>& raised) {
    return make_each(*ring, raised.size(), [&](Size k) { return Ciphertext(ring, level, std::move(raised[k])); });
}

void transform(const RingQP& ring, Size level, Size index, const Limbs& coefficients, Packed* out) {
    Limbs transformed = ring.limbs(1, 1);
    ring.basis().key_prime(index, level).forward(transformed.at(0, 0), coefficients.at(0, 0));
    pack(out, transformed.at(0, 0), ring.n());
}

// Writes limb `index` of each row's sum. A chunk of every rotation is made, and used by all rows, before the next is.
void multiply_limb(const RingQP& ring, Size level, Size index, const Rotations& babies,
                   const std::vector<std::vector<DiagonalTerm>>& rows, std::vector<Limbs>& sums) {
    const HoistedLimb hoisted(ring, level, index, babies);
    std::vector<std::pair<Size, const Packed*>> terms;
    std::vector<Size> starts{0};
    std::vector<PackedLimbs> made;
    for (const auto& row : rows) {
        for (const auto& [baby, diagonal] : row) {
            if (hoisted.is_zero(baby)) continue;
            if (!diagonal->limbs.empty()) {
                terms.emplace_back(baby, diagonal->limbs.at(0, index));
                continue;
            }
            Packed* limb = made.emplace_back(ring.packed_limbs(1, 1)).at(0, 0);
            transform(ring, level, index, diagonal->coefficients, limb);
            terms.emplace_back(baby, limb);
        }
        starts.push_back(terms.size());
    }
    const Size chunk = ring.chunk(), stride = chunk + Buffer::kLine / sizeof(double);
    const Modulus modulus = ring.basis().key_prime(index, level).modulus();
    ring.for_each_range([&](Size begin, Size end) {
        const Buffer room(2 * babies.size() * stride * sizeof(double));
        std::vector<std::pair<const double*, const double*>> rotated(babies.size());
        std::vector<DiagonalProduct> products(terms.size());
        for (; begin < end; begin += chunk) {
            for (Size b = 0; b < babies.size(); ++b) {
                double* at = room.as<double>() + 2 * b * stride;
                if (!hoisted.is_zero(b)) rotated[b] = hoisted.chunk(b, begin, at, at + stride);
            }
            for (Size k = 0, ahead = std::min(kAhead, terms.size()); k < terms.size(); ++k, ++ahead) {
                const Packed* soon = ahead < terms.size()
                                         ? terms[ahead].second + begin
                                         : terms[ahead - terms.size()].second + ((begin + chunk) & (ring.n() - 1));
                const auto& [first, second] = rotated[terms[k].first];
                products[k] = {terms[k].second + begin, first, second, {soon}};
            }
            for (Size r = 0; r < rows.size(); ++r) {
                ring.kernels().diagonal_products(sums[r].at(0, index) + begin, sums[r].at(1, index) + begin,
                                                 products.data() + starts[r], starts[r + 1] - starts[r], nullptr, chunk,
                                                 modulus);
            }
        }
    });
}

}  // namespace

Diagonal::Diagonal(RingPointer of, Size at, Limbs polynomial, bool kept) : ring(std::move(of)), level(at) {
    ring->basis().check_level(level);
    if (!kept) {
        coefficients = std::move(polynomial);
        return;
    }
    limbs = ring->packed_limbs(1, ring->basis().raised_limbs(level));
    ring->for_each(ring->basis().raised_limbs(level),
                   [&](Size i) { transform(*ring, level, i, polynomial, limbs.at(0, i)); });
}

std::vector<Ciphertext> hoisted_rotations(const RingPointer& ring, Size level, const Rotations& babies) {
    check_rotations(*ring, level, babies);
    for (const auto& baby : babies) baby.first->settle();
    for (const auto& baby : babies) require(baby.second, "a rotation needs a key");
    std::vector<Limbs> raised = raised_pairs(*ring, level, babies.size());
    for (Size i = 0; i < ring->basis().raised_limbs(level); ++i) {
        const HoistedLimb hoisted(*ring, level, i, babies);
        ring->for_each(babies.size(), [&](Size b) { hoisted.write(b, raised[b].at(0, i), raised[b].at(1, i)); });
    }
    return mod_down_each(ring, level, raised);
}

std::vector<Ciphertext> diagonal_products(const RingPointer& ring, Size level, const Rotations& babies,
                                          const std::vector<std::vector<DiagonalTerm>>& rows) {
    check_rotations(*ring, level, babies);
    for (const auto& baby : babies) baby.first->settle();
    for (const auto& row : rows) {
        for (const auto& [baby, diagonal] : row) {
            require(baby < babies.size(), "a product names a rotation that is not there");
            require(diagonal && diagonal->ring == ring, "a diagonal is missing, or belongs to another ring");
            require(diagonal->level == level, "a diagonal is encoded for another level");
        }
    }
    std::vector<Limbs> sums = raised_pairs(*ring, level, rows.size());
    ring->for_each(ring->basis().raised_limbs(level),
                   [&](Size i) { multiply_limb(*ring, level, i, babies, rows, sums); });
    return mod_down_each(ring, level, sums);
}

Ciphertext rotate_sum(const RingPointer& ring, Size level, const Rotations& terms) {
    check_rotations(*ring, level, terms);
    Ciphertexts unrotated;
    std::map<const Ciphertext*, std::shared_ptr<const Limbs>> firsts;
    for (const auto& [source, key] : terms) {
        if (!key) unrotated.push_back(source);
        firsts.emplace(source, source->raised_first());
    }
    if (unrotated.size() == terms.size()) {
        check_sources(*ring, level, unrotated);
        return sum_of(ring, level, unrotated, 0);
    }
    Limbs sum = ring->limbs(2, ring->basis().raised_limbs(level));
    ring->for_each(ring->basis().raised_limbs(level), [&](Size i) {
        const Prime& prime = ring->basis().key_prime(i, level);
        Limbs digits, room = ring->limbs(1, 1);
        const Ciphertext *in_room = nullptr, *in_digits = nullptr;
        const auto first_of = [&](const Ciphertext* source) -> const double* {
            if (const auto& first = firsts.at(source)) return first->at(0, i);
            if (i < level && std::exchange(in_room, source) != source)
                raise_limb(*ring, room.at(0, 0), source->limbs, 0, i);
            return i < level ? room.at(0, 0) : nullptr;
        };
        for (const auto& [source, key] : terms) {
            if (!key) continue;
            if (source != in_digits) digits = mod_up(*ring, level, i, source->limbs, 1);
            key->multiply(sum.at(0, i), sum.at(1, i), {level, i, digits, first_of(source)},
                          std::exchange(in_digits, source));
        }
        for (const Ciphertext* source : unrotated) {
            if (const double* first = first_of(source)) prime.add(sum.at(0, i), first, ring->n());
        }
    });
    if (unrotated.size() == 1) return {ring, level, std::move(sum), &unrotated[0]->limbs};
    const Ciphertext seconds = sum_of(ring, level, unrotated, 1);
    return {ring, level, std::move(sum), &seconds.limbs};
}

Ciphertext switch_modulus(const Ciphertext& source, Size level) {
    require(level >= 1 && level < source.level, "a modulus switch must go down, and leave a prime");
    source.settle();
    const RingQP& ring = *source.ring;
    const Size last = source.level - 1;
    Ciphertext result(source.ring, last);
    ring.for_each(2, [&](Size poly) {
        for (Size i = 0; i < last; ++i) {
            const double factor = ring.reciprocal(last, i);
            ring.primes()[i].sum(result.limbs.at(poly, i),
                                 {{source.limbs.at(poly, i), factor}, {source.limbs.at(poly, last), -factor}});
        }
    });
    if (last > level) return switch_modulus(result, level);
    return result;
}

}  // namespace fewbits
