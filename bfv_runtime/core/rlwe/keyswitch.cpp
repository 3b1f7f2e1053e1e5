#include "rlwe/keyswitch.hpp"

namespace fewbits {

Limbs mod_up(const RingQP& ring, Size level, Size index, const Limbs& polys, Size poly) {
    const Prime& prime = ring.basis().key_prime(index, level);
    Limbs digits = ring.limbs(ring.basis().digits(level), 1);
    ring.for_each(ring.basis().digits(level), [&](Size j) { prime.forward(digits.at(j, 0), polys.at(poly, j)); });
    return digits;
}

Ciphertext mod_down(const RingPointer& ring, Size level, const Limbs& raised, const Limbs* plus) {
    Ciphertext result(ring, level);
    ring->for_each(2, [&](Size poly) { divide_by_special(*ring, level, poly, result.limbs, raised, plus); });
    return result;
}

SwitchKey::SwitchKey(std::shared_ptr<const Ring> ring, const KeySwitchBasis& basis, Size galois, Size level,
                     const Word* words, bool divided)
    : ring_(std::move(ring)), basis_(basis), galois_(galois), level_(level) {
    const Size n = ring_->n(), chunk = ring_->chunk();
    const Size polys = 2 * basis.digits(level), primes = basis.raised_limbs(level);
    basis.check_level(level);
    require(galois % 2 == 1 && galois < 2 * n, "a Galois element must be odd and below 2n");
    for (Size i = 0; i < n; ++i) {  // index i holds the value at psi^(2 bitreverse(i) + 1)
        const Size exponent = (2 * bit_reversed(i, n) + 1) * galois % (2 * n);
        source_.push_back(static_cast<Index>(bit_reversed(exponent / 2, n)));
    }
    limbs_ = ring_->packed_limbs(polys, primes);
    ring_->for_each(polys, [&](Size poly) {
        Limbs scratch = ring_->limbs(2, 1);
        double *loaded = scratch.at(0, 0), *permuted = scratch.at(1, 0);
        for (Size i = 0; i < primes; ++i) {
            const Prime& prime = basis.key_prime(i, level);
            prime.load(loaded, words + (poly * primes + i) * n);
            if (divided && i < level) prime.sum(loaded, {{loaded, prime.reciprocal(product(basis.special(), prime))}});
            for (Size k = 0; k < n; ++k) permuted[(k & -chunk) | (source_[k] & (chunk - 1))] = loaded[k];
            pack(limbs_.at(poly, i), permuted, n);
        }
    });
}

void SwitchKey::check(const Ring& ring, Size level) const {
    require(ring_.get() == &ring, "a key belongs to another ring");
    require(level <= level_, "a key has too few primes for the ciphertext's level");
}

Size SwitchKey::terms(KeyProduct* out, const Operand& operand, Size begin, const SwitchKey& next,
                      Size next_begin) const {
    const Size from = source_[begin] & -ring_->chunk(), digits = basis_.digits(operand.level);
    for (Size j = 0; j < digits; ++j) {
        out[j] = {(j == operand.own ? operand.own_limb : operand.digits.at(j, 0)) + from,
                  limb(2 * j, operand) + begin,
                  limb(2 * j + 1, operand) + begin,
                  {next.limb(2 * j, operand) + next_begin, next.limb(2 * j + 1, operand) + next_begin}};
    }
    return digits;
}

void SwitchKey::multiply(double* out0, double* out1, const Operand& operand, Size begin, const SwitchKey& next,
                         Size next_begin) const {
    KeyProduct each[kMaxDigits];
    const Size chunk = ring_->chunk(), from = source_[begin] & -chunk,
               digits = terms(each, operand, begin, next, next_begin);
    const auto products = [&](double* first, double* second) {
        ring_->kernels().key_products(first, second, each, digits, operand.plus ? operand.plus + from : nullptr, chunk,
                                      basis_.key_prime(operand.index, operand.level).modulus());
    };
    if (galois_ == 1) return products(out0, out1);
    alignas(Buffer::kLine) double first[kMaxChunk], second[kMaxChunk];
    products(first, second);
    ring_->kernels().permute(out0, out1, {first, second}, source_.data() + begin, chunk);
}

void SwitchKey::multiply(double* out0, double* out1, const Operand& operand, bool adds) const {
    const Size chunk = ring_->chunk();
    const Prime& prime = basis_.key_prime(operand.index, operand.level);
    ring_->for_each_range([&](Size begin, Size end) {
        alignas(Buffer::kLine) double first[kMaxChunk], second[kMaxChunk];
        for (; begin < end; begin += chunk) {
            const Size next = (begin + chunk) % ring_->n();
            multiply(adds ? first : out0 + begin, adds ? second : out1 + begin, operand, begin, *this, next);
            if (adds) prime.add(out0 + begin, first, chunk), prime.add(out1 + begin, second, chunk);
        }
    });
}

}  // namespace fewbits
