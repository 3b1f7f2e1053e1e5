#include "ckks/multiply.hpp"

namespace fewbits::ckks {
namespace {

// A sum of products of ciphertexts: (a0 + a1 s)(b0 + b1 s) = d0 + d1 s + d2 s^2.
class Tensor {
  public:
    void clear() { firsts_.clear(), seconds_.clear(); }
    void add(LimbPair a, LimbPair b) {
        firsts_.push_back({a.first, b.first, b.second});
        seconds_.push_back({a.second, b.first, b.second});
    }

    // Writes `length` residues from `origin` of limb `index` of the three polynomials.
    void write(Limbs& out, Size index, Size origin, Size length, const Prime& prime) const {
        double *d0 = out.at(0, index) + origin, *d1 = out.at(1, index) + origin, *d2 = out.at(2, index) + origin;
        prime.kernels().limb_products(d0, d1, firsts_.data(), firsts_.size(), nullptr, length, prime.modulus());
        prime.kernels().limb_products(d1, d2, seconds_.data(), seconds_.size(), d1, length, prime.modulus());
    }

  private:
    std::vector<LimbProduct> firsts_, seconds_;
};

Ciphertext relinearise(const ChainPointer& ring, Size level, const Limbs tensor, const Multiples& terms,
                       double constant, const SwitchKey& key, Size drops) {
    const KeySwitchBasis& basis = key.basis();
    const ModUp mod_up(*ring, basis, level, tensor, 2);
    Raised sum(*ring, basis, level);
    for_each_group(*ring, basis.raised_limbs(level), [&](Size first, Size count) {
        const std::vector<Limbs> digits = mod_up.digits(first, count);
        for (Size index = first; index < first + count; ++index) {
            const Prime& prime = basis.key_prime(index, level);
            const Word p = product(basis.special(), prime);
            const auto operand = mod_up.operand(index, digits[index - first], nullptr);
            key.multiply(sum.limbs.at(0, index), sum.limbs.at(1, index), operand);
            for (Size poly = 0; poly < 2 && index < level; ++poly) {
                std::vector<Scaled> all = limb_terms(*ring, terms, constant, poly, index, p);
                all.push_back({tensor.at(poly, index), prime.centred(p)});
                all.push_back({sum.limbs.at(poly, index), 1});
                prime.sum(sum.limbs.at(poly, index), all);
            }
        }
    });
    return mod_down(ring, std::move(sum), drops);
}

LimbPair pair_at(const Ciphertext* source, Size index, Size origin) {
    return {source->limbs.at(0, index) + origin, source->limbs.at(1, index) + origin};
}

// One limb of each tensor of a series.
void series_limb(const Chain& ring, Size index, const Ciphertexts& low, const Ciphertexts& middle,
                 const Plaintexts& plaintexts, std::vector<Limbs>& tensors) {
    const Prime& prime = ring.primes()[index];
    const auto factors = plaintexts.limb(prime);
    const Size chunk = ring.chunk(), window = factors->window();
    const ChunkPairs lows(low.size()), middles(middle.size()), inner(middle.size());
    std::vector<LimbPair> pairs;
    for (Size k = 0; k < low.size(); ++k) pairs.push_back(lows[k]);
    const auto fetch = [&](const ChunkPairs& chunks, const Ciphertexts& sources, Size origin) {
        for (Size k = 0; k < 2 * sources.size(); ++k) {
            std::copy_n(sources[k / 2]->limbs.at(k % 2, index) + origin, chunk, chunks.at(k / 2, k % 2));
        }
    };
    std::vector<DiagonalProduct> room;
    Tensor tensor;
    for (Size origin = 0; origin < ring.n(); origin += chunk) {
        fetch(lows, low, origin), fetch(middles, middle, origin);
        for (Size begin = 0; begin < chunk; begin += window) {
            tensor.clear();
            for (Size j = 0; j < middle.size(); ++j) {
                tensor.add({middles.at(j, 0) + begin, middles.at(j, 1) + begin},
                           {inner.at(j, 0) + begin, inner.at(j, 1) + begin});
            }
            for (Size first = 0; Limbs& out : tensors) {
                for (Size j = 0; j < middle.size(); ++j, first += low.size()) {
                    factors->multiply(inner.at(j, 0), inner.at(j, 1), pairs, first, origin, begin, room);
                }
                tensor.write(out, index, origin + begin, window, prime);
            }
        }
    }
}

}  // namespace

Ciphertext multiply(const ChainPointer& ring, Size level, const Pairs& pairs, const Multiples& terms, double constant,
                    const SwitchKey& key) {
    check_operands(*ring, level, 1, {});
    key.check(*ring, level);
    for (const auto& [a, b] : pairs) check_operands(*ring, level, 1, {a, b});
    for (const auto& term : terms) check_operands(*ring, level, 1, {term.first});
    Limbs products = ring->limbs(3, level);
    ring->for_each(level, [&](Size index) {
        Tensor tensor;
        for (Size origin = 0; origin < ring->n(); origin += ring->chunk()) {
            tensor.clear();
            for (const auto& [a, b] : pairs) tensor.add(pair_at(a, index, origin), pair_at(b, index, origin));
            tensor.write(products, index, origin, ring->chunk(), ring->primes()[index]);
        }
    });
    return relinearise(ring, level, std::move(products), terms, constant, key, 1);
}

std::vector<Ciphertext> series(const ChainPointer& ring, Size level, const Ciphertexts& low, const Ciphertexts& middle,
                               const Plaintexts& plaintexts, const SwitchKey& key) {
    check_operands(*ring, level, 2, low), check_operands(*ring, level, 2, middle);
    key.check(*ring, level);
    require(!low.empty() && !middle.empty(), "a series needs powers");
    const Size count = plaintexts.count() / (low.size() * middle.size());
    plaintexts.check(*ring, count * low.size() * middle.size());
    std::vector<Limbs> tensors;
    for (Size h = 0; h < count; ++h) tensors.push_back(ring->limbs(3, level));
    ring->for_each(level, [&](Size index) { series_limb(*ring, index, low, middle, plaintexts, tensors); });
    std::vector<Ciphertext> results;
    for (Limbs& tensor : tensors) results.push_back(relinearise(ring, level, std::move(tensor), {}, 0, key, 2));
    return results;
}

}  // namespace fewbits::ckks
