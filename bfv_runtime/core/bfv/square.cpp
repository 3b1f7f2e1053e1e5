#include "bfv/square.hpp"

#include "bfv/tensor.hpp"

namespace fewbits {
namespace {

// Checks the key, and prepares for sums of squares whose weights' magnitudes add up to `gain` or less.
Tensors tensors_for(const BfvEncoder& encoder, Size level, const SwitchKey& key, double gain) {
    key.check(*encoder.ring(), level);
    require(key.galois() == 1, "a square needs the relinearisation key, not a Galois key");
    require(std::log2(gain) < kMaxGainBits, "the weights of a sum of squares are too large");
    return Tensors(*encoder.ring(), level, encoder.t(), gain);
}

// Scales a tensor down, and relinearises it.
Ciphertext relinearise(const RingPointer& ring, const Tensors& tensors, Limbs polys, const SwitchKey& key) {
    const Size level = tensors.level(), primes = ring->basis().raised_limbs(level);
    tensors.scale_down(polys);
    Limbs switched = ring->limbs(2, primes);
    ring->for_each(primes, [&](Size i) {
        key.multiply(switched.at(0, i), switched.at(1, i), {level, i, mod_up(*ring, level, i, polys, 2), nullptr});
    });
    return mod_down(ring, level, switched, &polys);
}

// The most tensors that are held at a time. Each sum is read and written once for this many.
constexpr Size kMaxHeld = 16;

// A row's terms among one group of sources.
struct RowTerms {
    Size row;
    std::vector<Size> terms = {};
    bool is_first = false, is_last = false;
};

// The rows' terms in each group of sources. A row with no terms is listed in the first group.
std::vector<std::vector<RowTerms>> terms_by_group(const ScalarRows& rows, Size sources, Size group_size) {
    std::vector<std::vector<RowTerms>> groups(sources / group_size + 1);
    for (Size r = 0; r < rows.count(); ++r) {
        if (rows.begin(r) == rows.end(r)) groups[0].push_back({r});
        Size first = rows.begin(r) == rows.end(r) ? 0 : groups.size(), last = 0;
        for (Size k = rows.begin(r); k < rows.end(r); ++k) {
            const Size g = rows.column(k) / group_size;
            if (groups[g].empty() || groups[g].back().row != r) groups[g].push_back({r});
            groups[g].back().terms.push_back(k);
            first = std::min(first, g), last = std::max(last, g);
        }
        groups[first].back().is_first = groups[last].back().is_last = true;
    }
    return groups;
}

// Adds the terms of one group to their rows' sums.
void accumulate(const RingQP& ring, const Tensors& tensors, std::vector<Limbs>& sums,
                const std::vector<RowTerms>& group, const std::vector<Limbs>& held, const ScalarRows& rows) {
    for (const RowTerms& each : group) {
        if (each.is_first) sums[each.row] = ring.limbs(3, tensors.limbs());
    }
    ring.for_each(3 * tensors.limbs(), [&](Size limb) {
        const Size poly = limb % 3, i = limb / 3;
        const Prime& prime = tensors.prime(i);
        FusedSums fused(ring);
        for (const Limbs& tensor : held) {
            if (!tensor.empty()) fused.expect(tensor.at(poly, i));
        }
        std::vector<Scaled> terms;
        for (const RowTerms& each : group) {
            double* sum = sums[each.row].at(poly, i);
            terms.clear();
            if (!each.is_first) terms.push_back({sum, 1});
            for (const Size k : each.terms) {
                terms.push_back(
                    {held[rows.column(k) % held.size()].at(poly, i), prime.centred_signed(rows.weights[k])});
            }
            fused.expect(sum);
            fused.scalar_sum(sum, prime, terms);
        }
        fused.run();
    });
}

}  // namespace

std::vector<Ciphertext> squares(const BfvEncoder& encoder, Size level, const Ciphertexts& sources,
                                const SwitchKey& key) {
    const RingPointer ring = encoder.ring();
    check_sources(*ring, level, sources);
    const Tensors tensors = tensors_for(encoder, level, key, 1);
    return make_each(*ring, sources.size(),
                     [&](Size s) { return relinearise(ring, tensors, tensors.square(*sources[s]), key); });
}

std::vector<Ciphertext> square_sums(const BfvEncoder& encoder, Size level, const Ciphertexts& sources,
                                    const ScalarRows& rows, const SwitchKey& key) {
    const RingPointer ring = encoder.ring();
    check_sources(*ring, level, sources);
    rows.check(sources.size());
    Size group_size = 1;
    double gain = 1;
    for (Size r = 0; r < rows.count(); ++r) {
        double size = 0;
        for (Size k = rows.begin(r); k < rows.end(r); ++k) size += std::abs(static_cast<double>(rows.weights[k]));
        gain = std::max(gain, size);
        group_size = std::clamp(rows.end(r) - rows.begin(r), group_size, kMaxHeld);
    }
    const Tensors tensors = tensors_for(encoder, level, key, gain);
    const auto groups = terms_by_group(rows, sources.size(), group_size);

    std::vector<Limbs> sums(rows.count());
    std::vector<std::optional<Ciphertext>> finished(rows.count());
    for (Size g = 0; g < groups.size(); ++g) {
        std::vector<Limbs> held(group_size);
        ring->for_each(std::min(group_size, sources.size() - g * group_size),
                       [&](Size s) { held[s] = tensors.square(*sources[g * group_size + s]); });
        accumulate(*ring, tensors, sums, groups[g], held, rows);
        held.clear();
        ring->for_each(groups[g].size(), [&](Size s) {
            if (!groups[g][s].is_last) return;
            const Size r = groups[g][s].row;
            finished[r].emplace(relinearise(ring, tensors, std::move(sums[r]), key));
        });
    }
    return make_each(*ring, rows.count(), [&](Size r) { return std::move(*finished[r]); });
}

}  // namespace fewbits
