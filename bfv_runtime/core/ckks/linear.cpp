#include "ckks/linear.hpp"

namespace fewbits::ckks {
namespace {

// The basis that the keys share, once they and the ciphertexts are known to suit `level`.
KeySwitchBasis checked_basis(const Chain& ring, Size level, Size drops, const Rotations& terms,
                             const SwitchKey* further = nullptr) {
    std::optional<KeySwitchBasis> basis;
    const auto check_key = [&](const SwitchKey* key) {
        if (!key) return;
        key->check(ring, level);
        require(!basis || *basis == key->basis(), "the keys of an operation have different special primes");
        basis = key->basis();
    };
    check_operands(ring, level, drops, {});
    check_key(further);
    for (const auto& [source, key] : terms) check_operands(ring, level, drops, {source}), check_key(key);
    return basis.value_or(ring.no_basis());
}

// P times the sum of `terms` and a constant.
Raised raised_sum(const Chain& ring, const KeySwitchBasis& basis, Size level, const Multiples& terms, double constant) {
    Raised sum(ring, basis, level);
    ring.for_each(2 * basis.raised_limbs(level), [&](Size k) {
        const Size poly = k % 2, index = k / 2;
        if (index >= level) return void(std::fill_n(sum.limbs.at(poly, index), ring.n(), 0));
        ring.primes()[index].sum(sum.limbs.at(poly, index), limb_terms(ring, terms, constant, poly, index));
    });
    return sum;
}

// A ciphertext that babies are rotated from, and which babies those are.
struct Rotated {
    const Ciphertext* source;
    std::vector<Size> babies;
    std::optional<ModUp> mod_up = {};
};

// One limb of every row of diagonal_products. No baby is ever whole: a chunk of each is made, used and overwritten.
void multiply_limb(const Chain& ring, Size index, const Rotations& babies, const std::vector<Rotated>& rotated,
                   const std::vector<const Limbs*>& digits, const std::vector<std::vector<Size>>& rows,
                   const Plaintexts& plaintexts, std::vector<Raised>& sums) {
    const KeySwitchBasis& basis = sums[0].basis;
    const Size level = sums[0].level, chunk = ring.chunk();
    const Prime& prime = basis.key_prime(index, level);
    const auto factors = plaintexts.limb(prime);

    std::vector<std::pair<Size, SwitchKey::Operand>> switches;
    for (Size k = 0; k < rotated.size(); ++k) {
        const double* first = index < level ? rotated[k].source->limbs.at(0, index) : nullptr;
        const auto operand = rotated[k].mod_up->operand(index, *digits[k], first);
        for (const Size baby : rotated[k].babies) switches.emplace_back(baby, operand);
    }

    const ChunkPairs chunks(babies.size());
    std::vector<LimbPair> pairs;
    for (const auto& row : rows) {
        for (const Size baby : row) pairs.push_back(chunks[baby]);
    }
    const Size window = factors->window(babies.size());
    std::vector<DiagonalProduct> room;
    for (Size origin = 0; origin < ring.n(); origin += chunk) {
        for (Size k = 0; k < switches.size(); ++k) {
            const Size baby = switches[k].first, next = (k + 1) % switches.size();
            babies[baby].second->multiply(chunks.at(baby, 0), chunks.at(baby, 1), switches[k].second, origin,
                                          *babies[switches[next].first].second,
                                          next ? origin : (origin + chunk) % ring.n());
        }
        for (Size baby = 0; baby < babies.size() && index < level; ++baby) {  // modulo P the unrotated ones stay zero
            const auto& [source, key] = babies[baby];
            for (Size poly = 0; poly < 2 && !key; ++poly) {
                std::copy_n(source->limbs.at(poly, index) + origin, chunk, chunks.at(baby, poly));
            }
        }
        for (Size begin = 0; begin < chunk; begin += window) {
            for (Size row = 0, first = 0; row < rows.size(); first += rows[row++].size()) {
                Limbs& sum = sums[row].limbs;
                factors->multiply(sum.at(0, index) + origin, sum.at(1, index) + origin,
                                  std::span(pairs).subspan(first, rows[row].size()), first, origin, begin,
                                  begin + window, room);
            }
        }
    }
}

// Rotates the last of `sums` and adds it to the one before. Its first polynomial never leaves Q P.
void giant_step(const Chain& ring, std::vector<Raised>& sums, const SwitchKey& key) {
    Raised last = std::move(sums.back());
    sums.pop_back();
    Limbs second = ring.limbs(1, last.level);
    mod_down(ring, last, 1, 0, second, 0);
    const ModUp digits(ring, last.basis, last.level, second, 0);
    add_switched(ring, sums.back(), key, digits, last.limbs, last.basis.raised_limbs(last.level));
}

}  // namespace

Ciphertext combine(const ChainPointer& ring, Size level, const Multiples& terms, double constant) {
    check_operands(*ring, level, 0, {});
    for (const auto& term : terms) check_operands(*ring, level, 0, {term.first});
    return mod_down(ring, raised_sum(*ring, ring->no_basis(), level, terms, constant), 0);
}

Ciphertext add_plain(const ChainPointer& ring, Size level, const Ciphertext& source, const Plaintexts& plaintexts) {
    check_operands(*ring, level, 0, {&source});
    plaintexts.check(*ring, 1);
    Ciphertext result(ring, level);
    ring->for_each(level, [&](Size i) {
        const Prime& prime = ring->primes()[i];
        plaintexts.write(result.limbs.at(0, i), 0, prime);
        prime.add(result.limbs.at(0, i), source.limbs.at(0, i), ring->n());
        std::copy_n(source.limbs.at(1, i), ring->n(), result.limbs.at(1, i));
    });
    return result;
}

Ciphertext rotate_sum(const ChainPointer& ring, Size level, const Rotations& terms, Size drops) {
    const KeySwitchBasis basis = checked_basis(*ring, level, drops, terms);
    Multiples unrotated;
    for (const auto& [source, key] : terms) {
        if (!key) unrotated.push_back({source, 1});
    }
    Raised sum = raised_sum(*ring, basis, level, unrotated, 0);
    for (const auto& term : terms) {
        if (!term.second) continue;
        const Limbs& polys = term.first->limbs;
        add_switched(*ring, sum, *term.second, ModUp(*ring, basis, level, polys, 1), polys, level);
    }
    return mod_down(ring, std::move(sum), drops);
}

std::vector<Ciphertext> diagonal_products(const ChainPointer& ring, Size level, const Rotations& babies,
                                          const std::vector<std::vector<Size>>& rows, const Plaintexts& plaintexts,
                                          const SwitchKey* giant, Size drops) {
    const KeySwitchBasis basis = checked_basis(*ring, level, drops, babies, giant);
    Size products = 0;
    for (const auto& row : rows) {
        require(std::ranges::all_of(row, [&](Size baby) { return baby < babies.size(); }), "a baby is out of range");
        products += row.size();
    }
    require(!rows.empty(), "there must be a row");
    plaintexts.check(*ring, products);

    std::vector<Raised> sums;
    for (Size row = 0; row < rows.size(); ++row) sums.emplace_back(*ring, basis, level);
    {
        std::vector<Rotated> rotated;
        for (Size baby = 0; baby < babies.size(); ++baby) {
            const auto& [source, key] = babies[baby];
            if (key && (rotated.empty() || rotated.back().source != source)) rotated.push_back({source, {}});
            if (key) rotated.back().babies.push_back(baby);
        }
        ring->for_each(rotated.size(),
                       [&](Size k) { rotated[k].mod_up.emplace(*ring, basis, level, rotated[k].source->limbs, 1); });
        for_each_group(*ring, basis.raised_limbs(level), [&](Size first, Size count) {
            std::vector<std::vector<Limbs>> raised;
            for (const Rotated& each : rotated) raised.push_back(each.mod_up->digits(first, count));
            ring->for_each(count, [&](Size k) {
                std::vector<const Limbs*> digits;
                for (const auto& each : raised) digits.push_back(&each[k]);
                multiply_limb(*ring, first + k, babies, rotated, digits, rows, plaintexts, sums);
            });
        });
    }
    while (giant && sums.size() > 1) giant_step(*ring, sums, *giant);
    return make_each(*ring, sums.size(), [&](Size row) { return mod_down(ring, std::move(sums[row]), drops); });
}

Ciphertext raise(const Ciphertext& source, Size level, bool even) {
    const Chain& ring = *source.ring;
    check_operands(ring, level, 0, {});
    Ciphertext result(source.ring, level);
    for (const Size poly : {0, 1}) {
        Limbs small = ring.limbs(1, 1);
        ring.primes()[0].inverse(small.at(0, 0), source.limbs.at(poly, 0));
        for (Size k = 1; even && k < ring.n(); k += 2) small.at(0, 0)[k] = 0;
        ring.for_each(level, [&](Size i) { ring.primes()[i].forward(result.limbs.at(poly, i), small.at(0, 0)); });
    }
    return result;
}

}  // namespace fewbits::ckks
