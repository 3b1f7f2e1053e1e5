#include "keyswitch.hpp"

namespace fewbits {

void decompose(Limbs& digits, const Prime& prime, Size level, const Limbs& polys, Size row) {
    for (Size j = 0; j < level; ++j) prime.forward(digits.at(j, 0), polys.at(row, j));
}

// round(x / P) = (x - r) / P, with r the centred residue of x modulo P.
Ciphertext divide_by_p(const RingPointer& ring, Size level, Limbs& extended, const Limbs* plus) {
    Ciphertext result(ring, level);
    for (Size row = 0; row < 2; ++row) {
        double* remainder = extended.at(row, level);
        ring->special().inverse(remainder);
        for (Size i = 0; i < level; ++i) {
            const Prime& prime = ring->extended(i, level);
            const double factor = prime.centred(prime.invert(ring->special().value()));
            prime.inverse(extended.at(row, i));
            const Scaled terms[] = {
                {extended.at(row, i), factor}, {remainder, -factor}, {plus ? plus->at(row, i) : nullptr, 1}};
            prime.sum(result.limbs.at(row, i), std::span(terms, plus ? 3 : 2));
        }
    }
    return result;
}

SwitchKey::SwitchKey(RingPointer ring, Size galois, Size level, const Word* words)
    : ring_(std::move(ring)), galois_(galois), level_(level) {
    const Size n = ring_->n();
    ring_->check_level(level);
    require(galois % 2 == 1 && galois < 2 * n, "a Galois element must be odd and below 2n");
    for (Size i = 0; i < n; ++i) {  // index i holds the value at psi^(2 bitreverse(i) + 1)
        const Size exponent = (2 * bit_reversed(i, n) + 1) * galois % (2 * n);
        source_.push_back(static_cast<std::uint16_t>(bit_reversed(exponent / 2, n)));
    }
    limbs_ = Limbs(2 * level, level + 1, n);
    std::vector<double> limb(n);
    for (Size row = 0; row < 2 * level; ++row) {
        for (Size i = 0; i <= level; ++i, words += n) {
            ring_->extended(i, level).load(limb.data(), words);
            for (Size k = 0; k < n; ++k) limbs_.at(row, i)[source_[k]] = limb[k];
        }
    }
}

void SwitchKey::check(const Ring& ring, Size level) const {
    require(ring_.get() == &ring, "a key belongs to another ring");
    require(level <= level_, "a key has too few primes for the ciphertext's level");
}

void SwitchKey::multiply(double* out0, double* out1, const Limbs& digits, Size level, Size index,
                         const double* plus) const {
    const Size n = ring_->n(), column = index < level ? index : level_;
    const Prime& prime = ring_->extended(index, level);
    std::vector<Product> terms;
    for (Size j = 0; j < level; ++j) {
        terms.push_back({digits.at(j, 0), limbs_.at(2 * j, column), limbs_.at(2 * j + 1, column)});
    }
    if (galois_ == 1 && !plus) return prime.dot2(out0, out1, terms, 0, n);
    Limbs sums(2, 1, n);
    double *first = sums.at(0, 0), *second = sums.at(1, 0);
    prime.dot2(first, second, terms, 0, n);
    if (plus) prime.sum(first, {{first, 1}, {plus, 1}});
    for (Size k = 0; k < n; ++k) out0[k] = first[source_[k]], out1[k] = second[source_[k]];
}

void SwitchKey::substitute(double* out, const double* in) const {
    const Size n = ring_->n(), step = galois_;
    const double signs[] = {1, -1};  // X^n = -1
    for (Size i = 0, exponent = 0; i < n; ++i, exponent += step)
        out[exponent & (n - 1)] = in[i] * signs[(exponent & n) != 0];
}

}  // namespace fewbits
