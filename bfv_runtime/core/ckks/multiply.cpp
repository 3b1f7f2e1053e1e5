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

LimbPair pair_at(const Limbs& polys, Size index, Size origin) {
    return {polys.at(0, index) + origin, polys.at(1, index) + origin};
}

// A product whose last polynomial is `third` of `polys`. The other two are the first of `a`, or those of a times b.
struct Unfinished {
    const Limbs& polys;
    Size third;
    const Limbs& a;
    const Limbs* b = nullptr;
};

// The limbs that are divided by come first. Then each other limb is switched and divided in one pass.
Ciphertext relinearise(const ChainPointer& ring, Size level, const Unfinished& product, const SwitchKey& key,
                       Size drops) {
    const KeySwitchBasis& basis = key.basis();
    const Size kept = level - drops, divisors = basis.raised_limbs(level) - kept, chunk = ring->chunk();
    const ModUp mod_up(*ring, basis, level, product.polys, product.third);
    const auto finish = [&](double* out0, double* out1, const SwitchKey::Operand& operand, Word carried, Word factor) {
        const Prime& prime = ring->primes()[operand.index];
        ring->for_each_range([&](Size begin, Size end) {
            KeyProduct keys[kMaxDigits];
            Relinearisation terms{keys, 0, {}, {}, prime.centred(carried), prime.centred(factor)};
            for (; begin < end; begin += chunk) {
                terms.digits = key.terms(keys, operand, begin, key, (begin + chunk) % ring->n());
                terms.a = pair_at(product.a, operand.index, begin);
                if (product.b) terms.b = pair_at(*product.b, operand.index, begin);
                prime.kernels().relinearise(out0 + begin, out1 + begin, terms, chunk, prime.modulus());
            }
        });
    };

    Limbs top = ring->limbs(2, divisors);
    for_each_group(*ring, divisors, [&](Size first, Size count) {
        const std::vector<Limbs> digits = mod_up.digits(kept + first, count);
        for (Size k = first; k < first + count; ++k) {
            const auto operand = mod_up.operand(kept + k, digits[k - first], nullptr);
            if (k >= drops) {
                key.multiply(top.at(0, k), top.at(1, k), operand);
                continue;
            }
            for (const Size poly : {0, 1}) std::fill_n(top.at(poly, k), ring->n(), 0);
            finish(top.at(0, k), top.at(1, k), operand, 0, 1);
        }
    });
    const auto rests = make_each(
        *ring, 2, [&](Size poly) { return remainder(*ring, basis, level, drops, top.range(poly, 0, divisors)); });

    Ciphertext result(ring, kept);
    for_each_group(*ring, kept, [&](Size first, Size count) {
        const std::vector<Limbs> digits = mod_up.digits(first, count);
        for (const Size poly : {0, 1}) rests[poly].write(result.limbs.range(poly, first, first + count), first);
        for (Size i = first; i < first + count; ++i) {
            const auto [carried, factor] = Quotient(*ring, basis, level, drops, ring->primes()[i]);
            finish(result.limbs.at(0, i), result.limbs.at(1, i), mod_up.operand(i, digits[i - first], nullptr), carried,
                   factor);
        }
    });
    return result;
}

// One limb of each tensor of a series whose plaintexts have long runs.
void series_by_runs(const Chain& ring, Size index, const Ciphertexts& low, const Ciphertexts& middle,
                    const PlaintextLimb& factors, std::vector<Limbs>& tensors) {
    std::vector<LimbPair> powers;
    for (const Ciphertexts* sources : {&low, &middle}) {
        for (const Ciphertext* source : *sources) powers.push_back(pair_at(source->limbs, index, 0));
    }
    std::vector<double*> outs;
    for (Limbs& tensor : tensors)
        outs.insert(outs.end(), {tensor.at(0, index), tensor.at(1, index), tensor.at(2, index)});
    const SeriesLimbs limbs{powers.data(), powers.data() + low.size(), low.size(), middle.size(), outs.data(),
                            tensors.size()};
    for (Size begin = 0; begin < ring.n(); begin += factors.run()) {
        ring.kernels().series(limbs, factors.at(begin), begin, begin + factors.run(), ring.primes()[index].modulus());
    }
}

// One limb of each tensor of a series.
void series_limb(const Chain& ring, Size index, const Ciphertexts& low, const Ciphertexts& middle,
                 const Plaintexts& plaintexts, std::vector<Limbs>& tensors) {
    const Prime& prime = ring.primes()[index];
    const auto factors = plaintexts.limb(prime);
    if (factors->has_runs() && std::max(low.size(), middle.size()) <= kMaxPowers) {
        return series_by_runs(ring, index, low, middle, *factors, tensors);
    }
    const Size chunk = ring.chunk(), window = factors->window(low.size() + 2 * middle.size());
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
                    factors->multiply(inner.at(j, 0), inner.at(j, 1), pairs, first, origin, begin, begin + window,
                                      room);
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
    require(key.galois() == 1, "a product needs the relinearisation key, not a Galois key");
    for (const auto& [a, b] : pairs) check_operands(*ring, level, 1, {a, b});
    for (const auto& term : terms) check_operands(*ring, level, 1, {term.first});
    if (pairs.size() == 1 && terms.empty() && constant == 0) {
        const Limbs &a = pairs[0].first->limbs, &b = pairs[0].second->limbs;
        Limbs third = ring->limbs(1, level);
        ring->for_each(level, [&](Size i) {
            ring->kernels().multiply(third.at(0, i), a.at(1, i), b.at(1, i), ring->n(), ring->primes()[i].modulus());
        });
        return relinearise(ring, level, {third, 0, a, &b}, key, 1);
    }
    Limbs products = ring->limbs(3, level);
    ring->for_each(level, [&](Size index) {
        const Prime& prime = ring->primes()[index];
        Tensor tensor;
        for (Size origin = 0; origin < ring->n(); origin += ring->chunk()) {
            tensor.clear();
            for (const auto& [a, b] : pairs)
                tensor.add(pair_at(a->limbs, index, origin), pair_at(b->limbs, index, origin));
            tensor.write(products, index, origin, ring->chunk(), prime);
        }
        for (const Size poly : {0, 1}) {
            std::vector<Scaled> all = limb_terms(*ring, terms, constant, poly, index);
            all.push_back({products.at(poly, index), 1});
            if (all.size() > 1) prime.sum(products.at(poly, index), all);
        }
    });
    return relinearise(ring, level, {products, 2, products}, key, 1);
}

std::vector<Ciphertext> series(const ChainPointer& ring, Size level, const Ciphertexts& low, const Ciphertexts& middle,
                               const Plaintexts& plaintexts, const SwitchKey& key) {
    check_operands(*ring, level, 2, low), check_operands(*ring, level, 2, middle);
    key.check(*ring, level);
    require(key.galois() == 1, "a product needs the relinearisation key, not a Galois key");
    require(!low.empty() && !middle.empty(), "a series needs powers");
    const Size count = plaintexts.count() / (low.size() * middle.size());
    plaintexts.check(*ring, count * low.size() * middle.size());
    std::vector<Limbs> tensors;
    for (Size h = 0; h < count; ++h) tensors.push_back(ring->limbs(3, level));
    ring->for_each(level, [&](Size index) { series_limb(*ring, index, low, middle, plaintexts, tensors); });
    std::vector<Ciphertext> results;
    for (Limbs& tensor : tensors) {
        results.push_back(relinearise(ring, level, {tensor, 2, tensor}, key, 2));
        tensor = {};
    }
    return results;
}

}  // namespace fewbits::ckks
