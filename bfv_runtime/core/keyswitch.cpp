#include "keyswitch.hpp"

namespace fewbits {

Limbs decompose(const Ring& ring, Size level, Size index, const Limbs& polys, Size row) {
    Limbs digits = ring.limbs(level, 1);
    ring.for_each(level, [&](Size j) { ring.extended(index, level).forward(digits.at(j, 0), polys.at(row, j)); });
    return digits;
}

// round(x / P) = (x - r) / P, with r the centred residue of x modulo P.
Ciphertext divide_by_p(const RingPointer& ring, Size level, Limbs extended, const Limbs* plus) {
    Ciphertext result(ring, level);
    ring->for_each(2, [&](Size row) {
        double* remainder = extended.at(row, level);
        ring->special().inverse(remainder);
        ring->for_each(level, [&](Size i) {
            const Prime& prime = ring->extended(i, level);
            const double factor = ring->reciprocal(ring->top_level(), i);
            prime.inverse(extended.at(row, i));
            const Scaled terms[] = {
                {extended.at(row, i), factor}, {remainder, -factor}, {plus ? plus->at(row, i) : nullptr, 1}};
            prime.sum(result.limbs.at(row, i), std::span(terms, plus ? 3 : 2));
        });
    });
    return result;
}

SwitchKey::SwitchKey(RingPointer ring, Size galois, Size level, const Word* words)
    : ring_(std::move(ring)), galois_(galois), level_(level) {
    const Size n = ring_->n(), tile = ring_->tile();
    ring_->check_level(level);
    require(galois % 2 == 1 && galois < 2 * n, "a Galois element must be odd and below 2n");
    for (Size i = 0; i < n; ++i) {  // index i holds the value at psi^(2 bitreverse(i) + 1)
        const Size exponent = (2 * bit_reversed(i, n) + 1) * galois % (2 * n);
        source_.push_back(static_cast<std::uint16_t>(bit_reversed(exponent / 2, n)));
    }
    limbs_ = ring_->packed_limbs(2 * level, level + 1);
    ring_->for_each(2 * level, [&](Size row) {
        Limbs scratch = ring_->limbs(2, 1);
        double *loaded = scratch.at(0, 0), *permuted = scratch.at(1, 0);
        for (Size i = 0; i <= level; ++i) {
            ring_->extended(i, level).load(loaded, words + (row * (level + 1) + i) * n);
            for (Size k = 0; k < n; ++k) permuted[(k & -tile) | (source_[k] & (tile - 1))] = loaded[k];
            pack(limbs_.at(row, i), permuted, n);
        }
    });
}

void SwitchKey::check(const Ring& ring, Size level) const {
    require(ring_.get() == &ring, "a key belongs to another ring");
    require(level <= level_, "a key has too few primes for the ciphertext's level");
}

void SwitchKey::multiply(double* out0, double* out1, const Operand& operand, Size begin, const SwitchKey& next,
                         Size next_begin) const {
    const Size tile = ring_->tile(), from = source_[begin] & -tile;
    KeyProduct terms[kMaxPrimes];
    for (Size j = 0; j < operand.level; ++j) {
        terms[j] = {operand.digits.at(j, 0) + from,
                    limb(2 * j, operand) + begin,
                    limb(2 * j + 1, operand) + begin,
                    {next.limb(2 * j, operand) + next_begin, next.limb(2 * j + 1, operand) + next_begin}};
    }
    const auto products = [&](double* first, double* second) {
        ring_->kernels().key_products(first, second, terms, operand.level, operand.plus ? operand.plus + from : nullptr,
                                      tile, ring_->extended(operand.index, operand.level).modulus());
    };
    if (galois_ == 1) return products(out0, out1);
    alignas(Buffer::kLine) double first[kMaxTile], second[kMaxTile];
    products(first, second);
    const std::uint16_t* source = source_.data() + begin;
    for (Size k = 0; k < tile; ++k) out0[k] = first[source[k] - from], out1[k] = second[source[k] - from];
}

void SwitchKey::multiply(double* out0, double* out1, const Operand& operand, bool adds) const {
    const Size tile = ring_->tile();
    const Prime& prime = ring_->extended(operand.index, operand.level);
    ring_->for_each_part([&](Size begin, Size end) {
        alignas(Buffer::kLine) double first[kMaxTile], second[kMaxTile];
        for (; begin < end; begin += tile) {
            const Size next = (begin + tile) % ring_->n();
            multiply(adds ? first : out0 + begin, adds ? second : out1 + begin, operand, begin, *this, next);
            if (adds) prime.add(out0 + begin, first, tile), prime.add(out1 + begin, second, tile);
        }
    });
}

void SwitchKey::substitute(double* out, const double* in) const {
    const Size n = ring_->n(), step = galois_;
    const double signs[] = {1, -1};  // X^n = -1
    for (Size i = 0, exponent = 0; i < n; ++i, exponent += step)
        out[exponent & (n - 1)] = in[i] * signs[(exponent & n) != 0];
}

}  // namespace fewbits
