// The kernels of kernels.hpp, written once for any vector width.
//
// Each kernels_<set>.cpp defines a type `Simd` and then includes this file. All of it has internal linkage and uses
// nothing from the standard library, so the linker cannot pick an AVX copy of a function for the portable path.
//
// Simd provides Vector, kWidth, load, store and splat, and:
//   repeat<K>(at)               at[0..K), over and over;
//   zip(a, b)                   a0 b0 a1 b1 ... across the two vectors; unzip undoes it;
//   nearest(a, b)               the whole number nearest to a * b, for |a * b| < 2^51;
//   subtract_multiple(x, k, p)  x - k * p, exactly, if x and the result are under 2^52;
//   residue(a, b, k, p)         a * b - k * p, exactly, if the result is under 2^52.
#pragma once

#include "kernels.hpp"

namespace fewbits {
namespace {

using Vector = Simd::Vector;
using Size = std::size_t;
constexpr Size kWidth = Simd::kWidth;

struct Field {
    Vector p, inverse;

    explicit Field(Modulus modulus) : p(Simd::splat(modulus.p)), inverse(Simd::splat(modulus.inverse)) {}

    // In: |x| < 2^52. Out: reduced; centred if |x| <= 15 p, since x / p is then at least 2^-49 from any tie and the
    // estimate of it is off by less.
    Vector reduce(Vector x) const { return Simd::subtract_multiple(x, Simd::nearest(x, inverse), p); }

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
// Lazy: a stage takes a bound B to B + p (1/2 + B / 2^53). From 0.6 p, 15 stages stay under 10.4 p < 2^52.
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

void inverse_ntt(double* data, const NttTables& tables) {
    const Field field(tables.modulus);
    const Size half = tables.n / 2;
    const bool odd = has_odd_stage(tables.n);
    if (!odd) inverse_block(data, tables.n, 1, tables.inverse_roots, field);
    for (Size i = 0; odd && i < 2; ++i) inverse_block(data + i * half, half, 2 + i, tables.inverse_roots, field);
    const Vector scale = Simd::splat(tables.n_inverse);
    const Vector root = field.reduce(field.multiply(scale, Simd::splat(tables.inverse_roots[1])));
    for (Size i = 0; i < half; i += kWidth) {
        const Vector x = Simd::load(data + i), y = Simd::load(data + half + i);
        Simd::store(data + i, field.reduce(field.multiply(odd ? x + y : x, scale)));
        Simd::store(data + half + i, field.reduce(odd ? field.multiply(x - y, root) : field.multiply(y, scale)));
    }
}

// Lazy: a product is under 0.54 p, so a sum that is reduced after every 16 of them stays under 9.3 p.
constexpr Size kLazyTerms = 16;

void weighted_sum(double* out, const Scaled* terms, Size count, Size n, Modulus modulus) {
    const Field field(modulus);
    for (Size i = 0; i < n; i += 2 * kRuns * kWidth) {
        Vector sum[2 * kRuns] = {};
        for (Size t = 0; t < count; ++t) {
            const Vector factor = Simd::splat(terms[t].factor);
            for (Size r = 0; r < 2 * kRuns; ++r) {
                sum[r] += field.multiply(Simd::load(terms[t].limb + i + r * kWidth), factor);
            }
            if (t % kLazyTerms == kLazyTerms - 1) {
                for (Vector& part : sum) part = field.reduce(part);
            }
        }
        for (Size r = 0; r < 2 * kRuns; ++r) Simd::store(out + i + r * kWidth, field.reduce(sum[r]));
    }
}

// Lazy: a term adds at most 0.6 p times its size, so a sum that is reduced before sizes pass 24 stays within 15 p.
constexpr double kSmallFactor = 8, kLazySize = 24;

void scalar_sum(double* out, const Scaled* terms, Size count, Size begin, Size end, Modulus modulus) {
    const Field field(modulus);
    for (Size i = begin; i < end; i += 2 * kRuns * kWidth) {
        Vector sum[2 * kRuns] = {};
        double room = kLazySize;
        for (Size t = 0; t < count; ++t) {
            const double* limb = terms[t].limb + i;
            const Vector factor = Simd::splat(terms[t].factor);
            const double magnitude = __builtin_fabs(terms[t].factor), size = magnitude <= kSmallFactor ? magnitude : 1;
            if (size > room) {
                for (Vector& part : sum) part = field.reduce(part);
                room = kLazySize;
            }
            room -= size;
            if (magnitude <= kSmallFactor) {
                for (Size r = 0; r < 2 * kRuns; ++r) sum[r] += Simd::load(limb + r * kWidth) * factor;
            } else {
                for (Size r = 0; r < 2 * kRuns; ++r) sum[r] += field.multiply(Simd::load(limb + r * kWidth), factor);
            }
        }
        for (Size r = 0; r < 2 * kRuns; ++r) Simd::store(out + i + r * kWidth, field.reduce(sum[r]));
    }
}

void dot2(double* out0, double* out1, const Product* terms, Size count, Size begin, Size end, Modulus modulus) {
    const Field field(modulus);
    for (Size i = begin; i < end; i += kRuns * kWidth) {
        Vector sum0[kRuns] = {}, sum1[kRuns] = {};
        for (Size t = 0; t < count; ++t) {
            for (Size r = 0; r < kRuns; ++r) {
                const Size at = i + r * kWidth;
                const Vector shared = Simd::load(terms[t].shared + at);
                sum0[r] += field.multiply(shared, Simd::load(terms[t].first + at));
                sum1[r] += field.multiply(shared, Simd::load(terms[t].second + at));
            }
            if (t % kLazyTerms == kLazyTerms - 1) {
                for (Size r = 0; r < kRuns; ++r) sum0[r] = field.reduce(sum0[r]), sum1[r] = field.reduce(sum1[r]);
            }
        }
        for (Size r = 0; r < kRuns; ++r) {
            Simd::store(out0 + i + r * kWidth, field.reduce(sum0[r]));
            Simd::store(out1 + i + r * kWidth, field.reduce(sum1[r]));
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

void rounded_sum(double* out, const Scaled* terms, Size count, Size n) {
    for (Size i = 0; i < n; i += kWidth) {
        Vector sum = {};
        for (Size t = 0; t < count; ++t) sum += Simd::load(terms[t].limb + i) * Simd::splat(terms[t].factor);
        Simd::store(out + i, Simd::nearest(sum, Simd::splat(1)));
    }
}

constexpr Kernels kernels_named(const char* name) {
    return {name, forward_ntt, inverse_ntt, weighted_sum, scalar_sum, dot2, tensor_square, rounded_sum};
}

}  // namespace
}  // namespace fewbits
