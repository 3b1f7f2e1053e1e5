#include "square.hpp"

#include <algorithm>
#include <cmath>

#include "pass.hpp"
#include "tensor.hpp"

namespace fewbits {
namespace {

// Checks the key, and prepares for sums of squares whose weights' magnitudes add up to `gain` or less.
Tensors tensors_for(const Encoder& encoder, Size level, const SwitchKey& key, double gain) {
    key.check(*encoder.ring(), level);
    require(key.galois() == 1, "a square needs the relinearisation key, not a Galois key");
    require(std::log2(gain) < kMaxGainBits, "the weights of a sum of squares are too large");
    return Tensors(*encoder.ring(), level, encoder.t(), gain);
}

Ciphertext finish(const RingPointer& ring, const Tensors& tensors, Limbs polys, const SwitchKey& key) {
    const Size level = tensors.level();
    tensors.rescale(polys);
    Limbs switched = ring->limbs(2, level + 1);
    ring->for_each(level + 1, [&](Size i) {
        key.multiply(switched.at(0, i), switched.at(1, i), {level, i, decompose(*ring, level, i, polys, 2), nullptr});
    });
    return divide_by_p(ring, level, std::move(switched), &polys);
}

// The most tensors that are held at a time. Each sum is read and written once for this many.
constexpr Size kGroup = 16;

// A row's terms among one group of sources.
struct Share {
    Size row;
    std::vector<Size> terms = {};
    bool is_first = false, is_last = false;
};

// By group. A row with no terms has an empty share of the first.
std::vector<std::vector<Share>> shares_of(const ScalarRows& rows, Size sources, Size group) {
    std::vector<std::vector<Share>> shares(sources / group + 1);
    for (Size r = 0; r < rows.count(); ++r) {
        if (rows.begin(r) == rows.end(r)) shares[0].push_back({r});
        Size first = rows.begin(r) == rows.end(r) ? 0 : shares.size(), last = 0;
        for (Size k = rows.begin(r); k < rows.end(r); ++k) {
            const Size g = rows.column(k) / group;
            if (shares[g].empty() || shares[g].back().row != r) shares[g].push_back({r});
            shares[g].back().terms.push_back(k);
            first = std::min(first, g), last = std::max(last, g);
        }
        shares[first].back().is_first = shares[last].back().is_last = true;
    }
    return shares;
}

// Adds the shares of one group to their rows' sums.
void accumulate(const Ring& ring, const Tensors& tensors, std::vector<Limbs>& sums, const std::vector<Share>& shares,
                const std::vector<Limbs>& held, const ScalarRows& rows) {
    for (const Share& share : shares) {
        if (share.is_first) sums[share.row] = ring.limbs(3, tensors.limbs());
    }
    ring.for_each(3 * tensors.limbs(), [&](Size limb) {
        const Size poly = limb % 3, i = limb / 3;
        const Prime& prime = tensors.prime(i);
        Pass pass(ring);
        for (const Limbs& tensor : held) {
            if (!tensor.empty()) pass.expect(tensor.at(poly, i));
        }
        std::vector<Scaled> terms;
        for (const Share& share : shares) {
            double* sum = sums[share.row].at(poly, i);
            terms.assign(!share.is_first, {sum, 1});
            for (const Size k : share.terms) {
                terms.push_back(
                    {held[rows.column(k) % held.size()].at(poly, i), prime.centred_signed(rows.weights[k])});
            }
            pass.expect(sum);
            pass.scalar_sum(sum, prime, terms);
        }
        pass.run();
    });
}

}  // namespace

std::vector<Ciphertext> squares(const Encoder& encoder, Size level, Ciphertexts sources,
                                const SwitchKey& relinearisation_key) {
    const RingPointer& ring = encoder.ring();
    check_sources(*ring, level, sources);
    const Tensors tensors = tensors_for(encoder, level, relinearisation_key, 1);
    return make_each(*ring, sources.size(),
                     [&](Size s) { return finish(ring, tensors, tensors.square(*sources[s]), relinearisation_key); });
}

std::vector<Ciphertext> square_sums(const Encoder& encoder, Size level, Ciphertexts sources, const ScalarRows& rows,
                                    const SwitchKey& relinearisation_key) {
    const RingPointer& ring = encoder.ring();
    check_sources(*ring, level, sources);
    rows.check(sources.size());
    Size group = 1;
    double gain = 1;
    for (Size r = 0; r < rows.count(); ++r) {
        double size = 0;
        for (Size k = rows.begin(r); k < rows.end(r); ++k) size += std::abs(static_cast<double>(rows.weights[k]));
        gain = std::max(gain, size);
        group = std::clamp(rows.end(r) - rows.begin(r), group, kGroup);
    }
    const Tensors tensors = tensors_for(encoder, level, relinearisation_key, gain);
    const auto shares = shares_of(rows, sources.size(), group);

    std::vector<Limbs> sums(rows.count());
    std::vector<std::optional<Ciphertext>> finished(rows.count());
    for (Size g = 0; g < shares.size(); ++g) {
        std::vector<Limbs> held(group);
        ring->for_each(std::min(group, sources.size() - g * group),
                       [&](Size s) { held[s] = tensors.square(*sources[g * group + s]); });
        accumulate(*ring, tensors, sums, shares[g], held, rows);
        held.clear();
        ring->for_each(shares[g].size(), [&](Size s) {
            if (!shares[g][s].is_last) return;
            const Size r = shares[g][s].row;
            finished[r].emplace(finish(ring, tensors, std::move(sums[r]), relinearisation_key));
            encoder.add_constant(*finished[r], rows.biases[r]);
        });
    }
    return make_each(*ring, rows.count(), [&](Size r) { return std::move(*finished[r]); });
}

}  // namespace fewbits
