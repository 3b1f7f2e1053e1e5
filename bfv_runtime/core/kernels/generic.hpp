// The kernels of kernels.hpp, written once for any vector width.
//
// Each instruction set defines a type `Simd` and then includes this file. All of it has internal linkage and uses
// nothing from the standard library, so the linker cannot pick an AVX copy of a function for the portable path.
//
// Simd provides Vector, kWidth, load (of doubles or of Packed), store and splat, and:
//   repeat<K>(at)              at[0..K), over and over;
//   zip(a, b)                  a0 b0 a1 b1 ... across the two vectors; unzip undoes it;
//   nearest(a, b)              the whole number nearest to a * b, for |a * b| < 2^51;
//   add_product(x, a, b)       x + a * b, exactly, if x and the result are whole and under 2^52; so subtract_product;
//   residue(a, b, k, p)        a * b - k * p, exactly, if the result is under 2^52;
//   Total(x)                   a reduced x plus up to kLazyTerms products, each of size 2^47 p at most, that `add`
//                              takes; `congruent` gives a number equal to the sum mod p, which `reduce` centres.
#pragma once

#include "kernels/kernels.hpp"

namespace fewbits {
namespace {

using Vector = Simd::Vector;
using Total = Simd::Total;
constexpr Size kWidth = Simd::kWidth;

constexpr Size least(Size a, Size b) { return a < b ? a : b; }

struct Field {
    Vector p, inverse;

    explicit Field(Modulus modulus) : p(Simd::splat(modulus.p)), inverse(Simd::splat(modulus.inverse)) {}

    // In: |x| < 2^52. Out: centred, since x / p is at least 1 / 2p from any tie, and a fused estimate is off by less.
    // The portable one rounds once more, so past 8 p it may give (p + 1) / 2 for -(p - 1) / 2. Every caller takes that.
    Vector reduce(Vector x) const { return Simd::subtract_product(x, Simd::nearest(x, inverse), p); }
    Vector reduce(const Total& total) const { return reduce(total.congruent(p, inverse)); }

    // In: |a * b| < 2^51 p. Out: |r| <= p (1/2 + |a * b| / (2^52 p)), as the quotient's estimate is rounded twice.
    // So |b| <= p / 2 gives |r| <= p (1/2 + |a| / 2^53), and two reduced residues give |r| <= 0.53 p.
    Vector multiply(Vector a, Vector b) const { return Simd::residue(a, b, Simd::nearest(a * b, inverse), p); }

    void forward_butterfly(Vector& x, Vector& y, Vector root) const {
        const Vector product = multiply(y, root);
        y = x - product;
        x = x + product;
    }

    void inverse_butterfly(Vector& x, Vector& y, Vector root) const {
        const Vector difference = x - y;
        x = x + y;
        y = multiply(difference, root);
    }
};

// Runs of independent butterflies that are issued together, to hide the latency of each.
constexpr Size kRuns = 4;

// The stages whose butterflies lie within 2 * kWidth neighbours. Each zip rotates the bits of an element's index by
// one, so that the next stage's partners face each other across the two vectors. `root` indexes the first stage.
template <Size Roots>
[[gnu::always_inline]] inline void forward_within(Vector* x, Vector* y, const double* roots, Size root,
                                                  const Field& field) {
    for (Size r = 0; r < kRuns; ++r) {
        field.forward_butterfly(x[r], y[r], Simd::repeat<Roots>(roots + (root + r) * Roots));
        Simd::zip(x[r], y[r]);
    }
    if constexpr (Roots < kWidth) forward_within<2 * Roots>(x, y, roots, root, field);
}

template <Size Roots>
[[gnu::always_inline]] inline void inverse_within(Vector* x, Vector* y, const double* roots, Size root,
                                                  const Field& field) {
    for (Size r = 0; r < kRuns; ++r) {
        Simd::unzip(x[r], y[r]);
        field.inverse_butterfly(x[r], y[r], Simd::repeat<Roots>(roots + (root + r) * Roots));
    }
    if constexpr (Roots > 1) inverse_within<Roots / 2>(x, y, roots, root, field);
}

// Two Cooley-Tukey stages on a block of `size` residues whose first root is roots[root]; then the rest, depth first,
// so that all but the top stages run in the L1 cache.
// Lazy: a stage takes a bound B to B + p (1/2 + B / 2^53). From 0.6 p, 16 stages stay under 11.4 p < 2^52.
void forward_block(double* data, Size size, Size root, const double* roots, const Field& outer) {
    const Field field = outer;
    const Size leaf = size >= 64 * kWidth ? size / 4 : 2 * kWidth;
    for (Size span = size, blocks = 1; span > leaf; span /= 4, blocks *= 4) {
        for (Size block = 0; block < blocks; ++block) {
            const Size index = root * blocks + block, quarter = span / 4;
            const Vector w = Simd::splat(roots[index]);
            const Vector w0 = Simd::splat(roots[2 * index]), w1 = Simd::splat(roots[2 * index + 1]);
            for (double *at = data + block * span, *end = at + quarter; at < end; at += kWidth) {
                Vector x[4];
                for (Size i = 0; i < 4; ++i) x[i] = Simd::load(at + i * quarter);
                field.forward_butterfly(x[0], x[2], w);
                field.forward_butterfly(x[1], x[3], w);
                field.forward_butterfly(x[0], x[1], w0);
                field.forward_butterfly(x[2], x[3], w1);
                for (Size i = 0; i < 4; ++i) Simd::store(at + i * quarter, x[i]);
            }
        }
    }
    if (leaf > 2 * kWidth) {
        for (Size i = 0; i < 4; ++i) forward_block(data + i * leaf, leaf, 4 * root + i, roots, field);
        return;
    }
    for (Size pair = 0, pairs = size / leaf; pair < pairs; pair += kRuns) {
        double* at = data + pair * leaf;
        Vector x[kRuns], y[kRuns];
        for (Size r = 0; r < kRuns; ++r) x[r] = Simd::load(at + r * leaf), y[r] = Simd::load(at + r * leaf + kWidth);
        forward_within<1>(x, y, roots, root * pairs + pair, field);
        for (Size r = 0; r < kRuns; ++r) {
            Simd::store(at + r * leaf, field.reduce(x[r]));
            Simd::store(at + r * leaf + kWidth, field.reduce(y[r]));
        }
    }
}

// The mirror of forward_block, with Gentleman-Sande butterflies.
// Lazy: sums double in each stage. The up to 4 stages within vectors reach 9.6 p and are then reduced. A pair of
// stages takes inputs under 1.3 p to a sum under 5.2 p, which it reduces, and to other outputs under 1.3 p.
void inverse_block(double* data, Size size, Size root, const double* roots, const Field& outer) {
    const Field field = outer;
    const Size leaf = size >= 64 * kWidth ? size / 4 : 2 * kWidth;
    if (leaf > 2 * kWidth) {
        for (Size i = 0; i < 4; ++i) inverse_block(data + i * leaf, leaf, 4 * root + i, roots, field);
    } else {
        for (Size pair = 0, pairs = size / leaf; pair < pairs; pair += kRuns) {
            double* at = data + pair * leaf;
            Vector x[kRuns], y[kRuns];
            for (Size r = 0; r < kRuns; ++r) {
                x[r] = Simd::load(at + r * leaf), y[r] = Simd::load(at + r * leaf + kWidth);
            }
            inverse_within<kWidth>(x, y, roots, root * pairs + pair, field);
            for (Size r = 0; r < kRuns; ++r) {
                Simd::store(at + r * leaf, field.reduce(x[r]));
                Simd::store(at + r * leaf + kWidth, y[r]);
            }
        }
    }
    for (Size span = 4 * leaf, blocks = size / span; span <= size; span *= 4, blocks /= 4) {
        for (Size block = 0; block < blocks; ++block) {
            const Size index = root * blocks + block, quarter = span / 4;
            const Vector w = Simd::splat(roots[index]);
            const Vector w0 = Simd::splat(roots[2 * index]), w1 = Simd::splat(roots[2 * index + 1]);
            for (double *at = data + block * span, *end = at + quarter; at < end; at += kWidth) {
                Vector x[4];
                for (Size i = 0; i < 4; ++i) x[i] = Simd::load(at + i * quarter);
                field.inverse_butterfly(x[0], x[1], w0);
                field.inverse_butterfly(x[2], x[3], w1);
                field.inverse_butterfly(x[0], x[2], w);
                field.inverse_butterfly(x[1], x[3], w);
                x[0] = field.reduce(x[0]);
                for (Size i = 0; i < 4; ++i) Simd::store(at + i * quarter, x[i]);
            }
        }
    }
}

// Blocks take their stages in pairs. This says whether one stage is left over at the top.
bool has_odd_stage(Size n) { return __builtin_ctzll(n / (2 * kWidth)) % 2; }

void forward_ntt(double* out, const double* in, const NttTables& tables) {
    const Field field(tables.modulus);
    const Size half = tables.n / 2;
    const bool odd = has_odd_stage(tables.n);
    const Vector root = Simd::splat(tables.roots[1]);
    for (Size i = 0; i < half; i += kWidth) {
        Vector x = field.reduce(Simd::load(in + i)), y = Simd::load(in + half + i);
        odd ? field.forward_butterfly(x, y, root) : void(y = field.reduce(y));
        Simd::store(out + i, x);
        Simd::store(out + half + i, y);
    }
    if (!odd) return forward_block(out, tables.n, 1, tables.roots, field);
    for (Size i = 0; i < 2; ++i) forward_block(out + i * half, half, 2 + i, tables.roots, field);
}

void inverse_ntt(double* data, const NttTables& tables, double factor) {
    const Field field(tables.modulus);
    const Size half = tables.n / 2;
    const bool odd = has_odd_stage(tables.n);
    if (!odd) inverse_block(data, tables.n, 1, tables.inverse_roots, field);
    for (Size i = 0; odd && i < 2; ++i) inverse_block(data + i * half, half, 2 + i, tables.inverse_roots, field);
    const Vector scale = Simd::splat(factor);
    const Vector root = field.reduce(field.multiply(scale, Simd::splat(tables.inverse_roots[1])));
    for (Size i = 0; i < half; i += kWidth) {
        const Vector x = Simd::load(data + i), y = Simd::load(data + half + i);
        Simd::store(data + i, field.reduce(field.multiply(odd ? x + y : x, scale)));
        Simd::store(data + half + i, field.reduce(odd ? field.multiply(x - y, root) : field.multiply(y, scale)));
    }
}

// Lazy: kLazyTerms products add up to less than 2^51 p, which is under 2^99, and their rests to less than 2^51.
constexpr Size kLazyTerms = 15;

void weighted_sum(double* out, const Scaled* terms, Size count, Size begin, Size end, Modulus modulus) {
    const Field field(modulus);
    for (Size i = begin; i < end; i += kRuns * kWidth) {
        Vector sum[kRuns] = {};
        for (Size t = 0; t < count;) {
            Total total[kRuns];
            for (Size r = 0; r < kRuns; ++r) total[r] = Total(sum[r]);
            for (const Size stop = least(t + kLazyTerms, count); t < stop; ++t) {
                const Vector factor = Simd::splat(terms[t].factor);
                for (Size r = 0; r < kRuns; ++r) total[r].add(Simd::load(terms[t].limb + i + r * kWidth), factor);
            }
            for (Size r = 0; r < kRuns; ++r) sum[r] = field.reduce(total[r]);
        }
        for (Size r = 0; r < kRuns; ++r) Simd::store(out + i + r * kWidth, sum[r]);
    }
}

constexpr Size kStripRuns = 8;

// Lazy: a term adds at most 0.6 p times its size, so a sum that is reduced before sizes pass 24 stays within 15 p.
void small_sum(double* out, const Scaled* terms, Size count, Size lazy, Size begin, Size end, Modulus modulus) {
    const Field field(modulus);
    for (Size i = begin; i < end; i += kStripRuns * kWidth) {
        Vector sum[kStripRuns] = {};
        for (Size t = 0; t < count;) {
            for (const Size stop = least(t + lazy, count); t < stop; ++t) {
                const double* limb = terms[t].limb + i;
                const Vector factor = Simd::splat(terms[t].factor);
                for (Size r = 0; r < kStripRuns; ++r) {
                    sum[r] = Simd::add_product(sum[r], Simd::load(limb + r * kWidth), factor);
                }
            }
            for (Vector& each : sum) each = field.reduce(each);
        }
        for (Size r = 0; r < kStripRuns; ++r) Simd::store(out + i + r * kWidth, sum[r]);
    }
}

// Up to kLazyTerms products, added to `start0` and `start1`, either of which may be null.
template <typename Term>
void few_products(double* out0, double* out1, const Term* terms, Size count, const double* start0, const double* start1,
                  Size length, Modulus modulus) {
    constexpr Size kPairs = kRuns / 2;
    const Field field(modulus);
    const auto start = [](const double* limb, Size at) { return Total(limb ? Simd::load(limb + at) : Vector{}); };
    for (Size i = 0; i < length; i += kPairs * kWidth) {
        Total total0[kPairs], total1[kPairs];
        for (Size r = 0; r < kPairs; ++r) {
            total0[r] = start(start0, i + r * kWidth), total1[r] = start(start1, i + r * kWidth);
        }
        for (const Term* term = terms; term < terms + count; ++term) {
            if constexpr (requires { term->soon; }) {
                for (const Packed* soon : term->soon) {
                    for (Size at = 0; at < kPairs * kWidth; at += 8) __builtin_prefetch(soon + i + at, 0, 2);
                }
            }
            for (Size r = 0; r < kPairs; ++r) {
                const Size at = i + r * kWidth;
                const Vector shared = Simd::load(term->shared + at);
                total0[r].add(shared, Simd::load(term->first + at));
                total1[r].add(shared, Simd::load(term->second + at));
            }
        }
        for (Size r = 0; r < kPairs; ++r) {
            Simd::store(out0 + i + r * kWidth, field.reduce(total0[r]));
            Simd::store(out1 + i + r * kWidth, field.reduce(total1[r]));
        }
    }
}

template <typename Term>
void products(double* out0, double* out1, const Term* terms, Size count, const double* plus, Size length,
              Modulus modulus) {
    for (Size t = 0; t == 0 || t < count; t += kLazyTerms) {
        few_products(out0, out1, terms + t, least(kLazyTerms, count - t), t ? out0 : plus, t ? out1 : nullptr, length,
                     modulus);
    }
}

// Lazy: a product is of size 0.3 p^2 at most, so there is room for one term more than kLazyTerms.
void scaled_pairs(double* out0, double* out1, const LimbPair* pairs, const double* factors, Size count, Size begin,
                  Size end, Modulus modulus) {
    static_assert(kLeastRun % (2 * kWidth) == 0);
    const Field field(modulus);
    for (Size i = begin; i < end; i += 2 * kWidth) {
        Vector sum[4] = {};
        for (Size t = 0; t < count;) {
            Total total[4];
            for (Size r = 0; r < 4; ++r) total[r] = Total(sum[r]);
            for (const Size stop = least(t + kLazyTerms + 1, count); t < stop; ++t) {
                const Vector factor = Simd::splat(factors[t]);
                for (Size r = 0; r < 2; ++r) {
                    total[r].add(Simd::load(pairs[t].first + i + r * kWidth), factor);
                    total[2 + r].add(Simd::load(pairs[t].second + i + r * kWidth), factor);
                }
            }
            for (Size r = 0; r < 4; ++r) sum[r] = field.reduce(total[r]);
        }
        for (Size r = 0; r < 2; ++r) {
            Simd::store(out0 + i + r * kWidth, sum[r]);
            Simd::store(out1 + i + r * kWidth, sum[2 + r]);
        }
    }
}

void tensor_square(double* a, double* b, double* c, Size n, Modulus modulus) {
    const Field field(modulus);
    for (Size i = 0; i < n; i += kWidth) {
        const Vector x = Simd::load(a + i), y = Simd::load(b + i);
        Simd::store(a + i, field.multiply(x, x));
        Simd::store(b + i, field.multiply(x + x, y));  // under 0.55 p
        Simd::store(c + i, field.multiply(y, y));
    }
}

void rounded_sum(double* out, const Scaled* terms, Size count, Size begin, Size end) {
    for (Size i = begin; i < end; i += kRuns * kWidth) {
        Vector sum[kRuns] = {};
        for (Size t = 0; t < count; ++t) {
            const Vector factor = Simd::splat(terms[t].factor);
            for (Size r = 0; r < kRuns; ++r) sum[r] += Simd::load(terms[t].limb + i + r * kWidth) * factor;
        }
        for (Size r = 0; r < kRuns; ++r) Simd::store(out + i + r * kWidth, Simd::nearest(sum[r], Simd::splat(1)));
    }
}

constexpr Kernels kernels_named(const char* name) {
    return {name,
            kStripRuns * kWidth,
            forward_ntt,
            inverse_ntt,
            weighted_sum,
            small_sum,
            products<DiagonalProduct>,
            products<KeyProduct>,
            products<LimbProduct>,
            scaled_pairs,
            tensor_square,
            rounded_sum};
}

}  // namespace
}  // namespace fewbits
