#include "linear.hpp"

#include <algorithm>

#include "pass.hpp"

namespace fewbits {
namespace {

// A product fetches the diagonal of the one this many places on, which is time enough for memory to answer.
constexpr Size kAhead = 16;

Ciphertext sum_of(const RingPointer& ring, Size level, Ciphertexts sources) {
    Ciphertext result(ring, level);
    Pass pass(*ring);
    std::vector<Scaled> terms(sources.size());
    for (Size i = 0; i < level; ++i) {
        for (Size row = 0; row < 2; ++row) {
            for (Size s = 0; s < sources.size(); ++s) terms[s] = {sources[s]->limbs.at(row, i), 1};
            pass.scalar_sum(result.limbs.at(row, i), ring->extended(i, level), terms);
        }
    }
    pass.run();
    return result;
}

std::vector<Limbs> extended_pairs(const Ring& ring, Size level, Size count) {
    std::vector<Limbs> pairs;
    for (Size k = 0; k < count; ++k) pairs.push_back(ring.limbs(2, level + 1));
    return pairs;
}

std::vector<Ciphertext> divide_each_by_p(const RingPointer& ring, Size level, std::vector<Limbs>& extended) {
    return make_each(*ring, extended.size(), [&](Size k) { return divide_by_p(ring, level, std::move(extended[k])); });
}

// Limb `index` of each row's sum. A tile of every rotation is made, and used by all rows, before the next tile is.
void multiply_limb(const Ring& ring, Size level, Size index, std::span<const Rotated> babies,
                   const std::vector<std::vector<Term>>& rows, std::vector<Limbs>& sums) {
    const HoistedLimb hoisted(ring, level, index, babies);
    std::vector<std::pair<Size, const Packed*>> terms;
    std::vector<Size> starts{0};
    for (const auto& row : rows) {
        for (const auto& [baby, diagonal] : row) {
            if (!hoisted.is_zero(baby)) terms.emplace_back(baby, diagonal->limbs.at(0, index));
        }
        starts.push_back(terms.size());
    }
    const Size tile = ring.tile(), stride = tile + Buffer::kLine / sizeof(double);
    const Modulus modulus = ring.extended(index, level).modulus();
    ring.for_each_part([&](Size begin, Size end) {
        const Buffer room(2 * babies.size() * stride * sizeof(double));
        std::vector<std::pair<const double*, const double*>> rotated(babies.size());
        std::vector<DiagonalProduct> products(terms.size());
        for (; begin < end; begin += tile) {
            for (Size b = 0; b < babies.size(); ++b) {
                double* at = room.as<double>() + 2 * b * stride;
                if (!hoisted.is_zero(b)) rotated[b] = hoisted.tile(b, begin, at, at + stride);
            }
            for (Size k = 0, ahead = std::min(kAhead, terms.size()); k < terms.size(); ++k, ++ahead) {
                const Packed* soon = ahead < terms.size()
                                         ? terms[ahead].second + begin
                                         : terms[ahead - terms.size()].second + ((begin + tile) & (ring.n() - 1));
                const auto& [first, second] = rotated[terms[k].first];
                products[k] = {terms[k].second + begin, first, second, {soon}};
            }
            for (Size r = 0; r < rows.size(); ++r) {
                ring.kernels().diagonal_products(sums[r].at(0, index) + begin, sums[r].at(1, index) + begin,
                                                 products.data() + starts[r], starts[r + 1] - starts[r], nullptr, tile,
                                                 modulus);
            }
        }
    });
}

}  // namespace

std::vector<Ciphertext> hoisted_rotations(const RingPointer& ring, Size level, std::span<const Rotated> babies) {
    check_rotations(*ring, level, babies);
    for (const Rotated& baby : babies) require(baby.second, "a rotation needs a key");
    std::vector<Limbs> extended = extended_pairs(*ring, level, babies.size());
    for (Size i = 0; i <= level; ++i) {
        const HoistedLimb hoisted(*ring, level, i, babies);
        ring->for_each(babies.size(), [&](Size b) { hoisted.write(b, extended[b].at(0, i), extended[b].at(1, i)); });
    }
    return divide_each_by_p(ring, level, extended);
}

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
    std::vector<Limbs> sums = extended_pairs(*ring, level, rows.size());
    ring->for_each(level + 1, [&](Size i) { multiply_limb(*ring, level, i, babies, rows, sums); });
    return divide_each_by_p(ring, level, sums);
}

Ciphertext rotate_sum(const RingPointer& ring, Size level, std::span<const Rotated> terms) {
    check_rotations(*ring, level, terms);
    std::vector<const Ciphertext*> unrotated;
    std::vector<Rotated> rotations;
    for (const Rotated& term : terms) term.second ? rotations.push_back(term) : unrotated.push_back(term.first);
    Ciphertext direct = sum_of(ring, level, unrotated);
    if (rotations.empty()) return direct;

    Limbs switched = ring->limbs(2, level + 1);
    ring->for_each(level + 1, [&](Size i) {
        for (const Rotated& rotation : rotations) {
            const auto& [source, key] = rotation;
            Limbs digits = decompose(*ring, level, i, source->limbs, 1);
            key->multiply(switched.at(0, i), switched.at(1, i), {level, i, digits, nullptr},
                          &rotation != &rotations[0]);
            if (i == level) continue;
            double *turned = digits.at(0, 0), *sum = direct.limbs.at(0, i);
            key->substitute(turned, source->limbs.at(0, i));
            ring->extended(i, level).add(sum, turned, ring->n());
        }
    });
    return divide_by_p(ring, level, std::move(switched), &direct.limbs);
}

Ciphertext switch_modulus(const Ciphertext& source, Size level) {
    require(level >= 1 && level < source.level, "a modulus switch must go down, and leave a prime");
    const Ring& ring = *source.ring;
    const auto primes = ring.data_primes(source.level);
    const Size last = source.level - 1;
    Ciphertext result(source.ring, last);
    ring.for_each(2, [&](Size row) {
        for (Size i = 0; i < last; ++i) {
            const double factor = ring.reciprocal(last, i);
            primes[i].sum(result.limbs.at(row, i),
                          {{source.limbs.at(row, i), factor}, {source.limbs.at(row, last), -factor}});
        }
    });
    if (last > level) return switch_modulus(result, level);
    return result;
}

}  // namespace fewbits
