#include "tensor.hpp"

#include <cmath>

namespace fewbits {
namespace {

std::span<const Prime> auxiliary_for(const Ring& ring, Size level, Word t, double gain) {
    double bits = 1 + std::log2(gain * static_cast<double>(t) * static_cast<double>(ring.n()));
    for (const Prime& prime : ring.data_primes(level)) bits += std::log2(static_cast<double>(prime.value()));
    return ring.auxiliary_primes(bits);
}

std::vector<Word> shares_over_q(const Conversion& back, std::span<const Prime> data, std::span<const Prime> auxiliary) {
    std::vector<Word> factors;
    for (const Prime& prime : auxiliary) {
        factors.push_back(prime.multiply(back.share(factors.size()), prime.invert(product(data, prime))));
    }
    return factors;
}

// `count` limbs of a row, and then `last`.
std::vector<double*> limbs_of(Limbs& polys, Size row, Size first, Size count, double* last) {
    std::vector<double*> limbs;
    for (Size i = 0; i < count; ++i) limbs.push_back(polys.at(row, first + i));
    limbs.push_back(last);
    return limbs;
}

}  // namespace

Conversion::Conversion(std::span<const Prime> from, std::span<const Prime> to, const std::vector<Word>& factors)
    : from_(from), weights_(to.size()) {
    for (Size i = 0; i < from.size(); ++i) shares_.push_back(from[i].invert(product(from, from[i], i)));
    for (Size j = 0; j < to.size(); ++j) {
        for (Size i = 0; i <= from.size(); ++i) {  // at i = size nothing is skipped, and the product is F
            const double weight = to[j].centred(to[j].multiply(factors[j], product(from, to[j], i)));
            weights_[j].push_back(i < from.size() ? weight : -weight);
        }
    }
}

void Conversion::count_wraps(Pass& pass, std::span<double* const> limbs) const {
    std::vector<Scaled> fractions;
    for (Size i = 0; i < from_.size(); ++i) fractions.push_back({limbs[i], from_[i].modulus().inverse});
    pass.rounded_sum(limbs.back(), fractions);
}

std::vector<Scaled> Conversion::terms(Size j, std::span<double* const> limbs) const {
    std::vector<Scaled> terms;
    for (Size i = 0; i < limbs.size(); ++i) terms.push_back({limbs[i], weights_[j][i]});
    return terms;
}

Tensors::Tensors(const Ring& ring, Size level, Word t, double gain)
    : ring_(ring),
      t_(t),
      data_(ring.data_primes(level)),
      auxiliary_(auxiliary_for(ring, level, t, gain)),
      extension_(data_, auxiliary_, std::vector<Word>(auxiliary_.size(), 1)),
      back_(auxiliary_, data_, std::vector<Word>(level, 1)),
      over_q_(shares_over_q(back_, data_, auxiliary_)),
      remainder_(data_, auxiliary_, over_q_) {}

Limbs Tensors::square(const Ciphertext& source) const {
    Limbs polys = ring_.limbs(3, limbs());
    const auto parts = limbs_of(polys, 2, 0, level(), polys.at(2, level()));  // the last row is free until the product
    Pass pass(ring_);
    for (Size row = 0; row < 2; ++row) {
        for (Size i = 0; i < level(); ++i) {
            pass.sum(parts[i], data_[i], {{source.limbs.at(row, i), data_[i].centred(extension_.share(i))}});
        }
        extension_.count_wraps(pass, parts);
        for (Size j = 0; j < auxiliary_.size(); ++j) {
            pass.sum(polys.at(row, level() + j), auxiliary_[j], extension_.terms(j, parts));
        }
    }
    pass.run();
    ring_.for_each(limbs(), [&](Size i) {
        for (Size row = 0; row < 2; ++row) {
            prime(i).forward(polys.at(row, i), (i < level() ? source.limbs : polys).at(row, i));
        }
        ring_.kernels().tensor_square(polys.at(0, i), polys.at(1, i), polys.at(2, i), ring_.n(), prime(i).modulus());
    });
    return polys;
}

// round(t x / Q) = (t x - r) / Q, with r the centred residue of t x modulo Q. Every product with a constant rides on an
// inverse NTT or on a conversion's weights.
void Tensors::rescale(Limbs& polys) const {
    ring_.for_each(3, [&](Size row) {
        ring_.for_each(limbs(), [&](Size i) {
            const Word factor = i < level() ? remainder_.share(i) : over_q_[i - level()];
            prime(i).inverse(polys.at(row, i), prime(i).multiply(t_, factor));
        });
        Limbs wraps = ring_.limbs(1, 1);
        const auto in_q = limbs_of(polys, row, 0, level(), wraps.at(0, 0));
        const auto in_b = limbs_of(polys, row, level(), auxiliary_.size(), wraps.at(0, 0));
        Pass pass(ring_);
        remainder_.count_wraps(pass, in_q);
        for (Size j = 0; j < auxiliary_.size(); ++j) {
            std::vector<Scaled> terms = remainder_.terms(j, in_q);
            for (Scaled& term : terms) term.factor = -term.factor;
            terms.push_back({in_b[j], 1});
            pass.sum(in_b[j], auxiliary_[j], terms);
        }
        back_.count_wraps(pass, in_b);
        for (Size i = 0; i < level(); ++i) pass.sum(in_q[i], data_[i], back_.terms(i, in_b));
        pass.run();
    });
}

}  // namespace fewbits
