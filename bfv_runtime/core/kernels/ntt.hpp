// The NTT and its inverse, for any vector width. Stages go in pairs from the top, and depth first, so that all but the
// first few run in the L1 cache. The last ones lie within two vectors.
#pragma once

#include "kernels/field.hpp"

namespace fewbits {
namespace {

using Runs = Vector[kRuns];

constexpr Size kLeaf = 2 * kWidth;  // a leaf is a block of two vectors
constexpr Size kCached = 1024;      // a block of this size or less takes its stages breadth first
static_assert(kRuns == 4);

// Cooley and Tukey's. Lazy: a bound B becomes 1.047 B + p / 2. From 2^48, 16 stages stay under 13.6 * 2^48 < 2^52.
[[gnu::always_inline]] inline void forward_butterflies(Runs& x, Runs& y, const Runs& roots, const Field& field) {
    field.multiply(y, roots);
    for (Size r = 0; r < kRuns; ++r) {
        const Vector product = y[r];
        y[r] = x[r] - product, x[r] += product;
    }
}

// Gentleman and Sande's. Lazy: sums double in each stage, and are reduced before they pass 12 p.
[[gnu::always_inline]] inline void inverse_butterflies(Runs& x, Runs& y, const Runs& roots, const Field& field) {
    for (Size r = 0; r < kRuns; ++r) {
        const Vector sum = x[r] + y[r];
        y[r] = x[r] - y[r], x[r] = sum;
    }
    field.multiply(y, roots);
}

// Two stages on a block of `span` residues whose first root is roots[root]. `out` may be `in`.
[[gnu::always_inline]] inline void forward_quarters(double* out, const double* in, Size span, Size root,
                                                    const double* roots, const Field& field) {
    const Vector w = Simd::splat(roots[root]), w0 = Simd::splat(roots[2 * root]), w1 = Simd::splat(roots[2 * root + 1]);
    const Size quarter = span / 4;
    for (Size i = 0; i < quarter; i += 2 * kWidth) {
        const auto at = [&](Size part, Size r) { return i + part * quarter + r % 2 * kWidth; };
        Runs far, odd;
        for (Size r = 0; r < kRuns; ++r) far[r] = Simd::load(in + at(3 - r / 2, r));
        field.multiply(far, {w, w, w, w});
        for (Size r = 0; r < 2; ++r) {
            const Vector x = Simd::load(in + at(1, r));
            odd[r] = x + far[r], odd[2 + r] = x - far[r];
        }
        field.multiply(odd, {w0, w0, w1, w1});
        for (Size r = 0; r < 2; ++r) {
            const Vector x = Simd::load(in + at(0, r)), low = x + far[2 + r], high = x - far[2 + r];
            Simd::store(out + at(0, r), low + odd[r]), Simd::store(out + at(1, r), low - odd[r]);
            Simd::store(out + at(2, r), high + odd[2 + r]), Simd::store(out + at(3, r), high - odd[2 + r]);
        }
    }
}

// The mirror of forward_quarters, in place. It takes inputs under 3 p to outputs under 1.6 p.
// The top one also multiplies by `scale`, which it folds into its roots, and centres its outputs.
template <bool Top>
[[gnu::always_inline]] inline void inverse_quarters(double* data, Size span, Size root, const double* roots,
                                                    const Field& field, Vector scale = Vector{}) {
    const auto scaled = [&](Vector x) { return Top ? field.reduce(field.multiply(x, scale)) : x; };
    const Vector w = Simd::splat(roots[root]), scaled_w = scaled(w);
    const Vector w0 = scaled(Simd::splat(roots[2 * root])), w1 = scaled(Simd::splat(roots[2 * root + 1]));
    const Size quarter = span / 4;
    for (Size i = 0; i < quarter; i += 2 * kWidth) {
        const auto at = [&](Size part, Size r) { return data + i + part * quarter + r % 2 * kWidth; };
        const auto store = [&](Size part, Size r, Vector x) { Simd::store(at(part, r), Top ? field.reduce(x) : x); };
        Runs odd, far;
        for (Size r = 0; r < 2; ++r) {
            const Vector a = Simd::load(at(0, r)), b = Simd::load(at(1, r));
            const Vector c = Simd::load(at(2, r)), d = Simd::load(at(3, r)), sum = (a + b) + (c + d);
            odd[r] = a - b, odd[2 + r] = c - d, far[r] = (a + b) - (c + d);
            store(0, r, Top ? field.multiply(sum, scale) : field.reduce(sum));
        }
        field.multiply(odd, {w0, w0, w1, w1});
        for (Size r = 0; r < 2; ++r) store(1, r, odd[r] + odd[2 + r]), far[2 + r] = odd[r] - odd[2 + r];
        field.multiply(far, {scaled_w, scaled_w, w, w});
        for (Size r = 0; r < kRuns; ++r) store(2 + r / 2, r, far[r]);
    }
}

// The stage that is left over where the others do not pair up. Its blocks have 2 * kLeaf residues.
template <auto Butterflies>
void odd_stage(double* data, Size size, const double* roots, const Field& field) {
    for (double* const end = data + size; data < end; data += 4 * kLeaf, roots += 2) {
        const auto at = [&](Size r) { return data + r / 2 * 2 * kLeaf + r % 2 * kWidth; };
        const Vector w0 = Simd::splat(roots[0]), w1 = Simd::splat(roots[1]);
        Runs x, y;
        for (Size r = 0; r < kRuns; ++r) x[r] = Simd::load(at(r)), y[r] = Simd::load(at(r) + kLeaf);
        Butterflies(x, y, {w0, w0, w1, w1}, field);
        for (Size r = 0; r < kRuns; ++r) Simd::store(at(r), x[r]), Simd::store(at(r) + kLeaf, y[r]);
    }
}

template <Size Distance>
[[gnu::always_inline]] inline void exchange(Runs& x, Runs& y) {
    if constexpr (Distance < kWidth) {
        for (Size r = 0; r < kRuns; ++r) Simd::exchange<Distance>(x[r], y[r]);
    }
}

// The roots of one stage within kRuns leaves, of which the first starts from roots[root].
template <Size Distance>
[[gnu::always_inline]] inline void spread(Runs& w, const double* roots, Size root) {
    for (Size r = 0; r < kRuns; ++r) w[r] = Simd::spread<Distance>(roots + (root + r) * (kWidth / Distance));
}

// The stage within leaves whose partners lie `Distance` apart. An exchange makes them face each other across the two
// vectors. Under kWidth, all later stages follow, and the outputs are centred.
template <Size Distance>
[[gnu::always_inline]] inline void forward_within(Runs& x, Runs& y, Size root, const double* roots,
                                                  const Field& field) {
    if constexpr (Distance == 0) {
        for (Size r = 0; r < kRuns; ++r) x[r] = field.reduce(x[r]), y[r] = field.reduce(y[r]);
    } else {
        Runs w;
        exchange<Distance>(x, y), spread<Distance>(w, roots, root);
        forward_butterflies(x, y, w, field);
        if constexpr (Distance < kWidth) forward_within<Distance / 2>(x, y, root, roots, field);
        exchange<Distance>(x, y);
    }
}

// The mirror of that. The up to 3 stages under kWidth reach 4.8 p, and leave under 0.75 p.
template <Size Distance>
[[gnu::always_inline]] inline void inverse_within(Runs& x, Runs& y, Size root, const double* roots,
                                                  const Field& field) {
    if constexpr (Distance > 0) {
        Runs w;
        exchange<Distance>(x, y);
        if constexpr (Distance < kWidth) inverse_within<Distance / 2>(x, y, root, roots, field);
        spread<Distance>(w, roots, root);
        inverse_butterflies(x, y, w, field);
        for (Size r = 0; Distance == kWidth / 2 && r < kRuns; ++r) x[r] = field.reduce(x[r]);
        exchange<Distance>(x, y);
    }
}

template <auto Stages>
void in_leaves(double* out, const double* in, Size size, Size root, const double* roots, const Field& outer) {
    const Field field = outer;
    for (Size i = 0; i < size; i += kRuns * kLeaf, root += kRuns) {
        const auto at = [&](Size r) { return i + r * kLeaf; };
        Runs x, y;
        for (Size r = 0; r < kRuns; ++r) x[r] = Simd::load(in + at(r)), y[r] = Simd::load(in + at(r) + kWidth);
        Stages(x, y, root, roots, field);
        for (Size r = 0; r < kRuns; ++r) Simd::store(out + at(r), x[r]), Simd::store(out + at(r) + kWidth, y[r]);
    }
}

// All that is left to do on `size` residues, in blocks of `span` whose roots start at roots[root].
void forward_blocks(double* out, const double* in, Size size, Size span, Size root, const double* roots,
                    const Field& outer) {
    const Field field = outer;
    if (span == 2 * kLeaf) odd_stage<forward_butterflies>(out, size, roots + root, field);
    if (span <= 2 * kLeaf) {
        in_leaves<forward_within<kWidth>>(out, out, size, root * (span / kLeaf), roots, field);
        return in_leaves<forward_within<kWidth / 2>>(out, out, size, root * (span / kLeaf), roots, field);
    }
    for (Size at = 0, own = root; at < size; at += span) forward_quarters(out + at, in + at, span, own++, roots, field);
    if (size <= kCached) return forward_blocks(out, out, size, span / 4, 4 * root, roots, field);
    for (Size i = 0; i < 4; ++i, out += size / 4)
        forward_blocks(out, out, size / 4, size / 4, 4 * root + i, roots, field);
}

// The mirror of forward_blocks, but for the two stages at `span`.
void inverse_below(double* data, const double* in, Size size, Size span, Size root, const double* roots,
                   const Field& outer) {
    const Field field = outer;
    const Size parts = size <= kCached ? 1 : 4;
    span /= 4, size /= parts;
    for (Size first = 4 * root; first < 4 * root + parts; ++first, data += size, in += size) {
        if (span <= 2 * kLeaf) {
            in_leaves<inverse_within<kWidth / 2>>(data, in, size, first * (span / kLeaf), roots, field);
            in_leaves<inverse_within<kWidth>>(data, data, size, first * (span / kLeaf), roots, field);
            if (span == 2 * kLeaf) odd_stage<inverse_butterflies>(data, size, roots + first, field);
            continue;
        }
        inverse_below(data, in, size, span, first, roots, field);
        for (Size at = 0, own = first; at < size; at += span)
            inverse_quarters<false>(data + at, span, own++, roots, field);
    }
}

void forward_ntt(double* out, const double* in, const NttTables& tables) {
    forward_blocks(out, in, tables.n, tables.n, 1, tables.roots, Field(tables.modulus));
}

void inverse_ntt(double* data, const double* in, const NttTables& tables, double scale) {
    const Field field(tables.modulus);
    inverse_below(data, in, tables.n, tables.n, 1, tables.inverse_roots, field);
    inverse_quarters<true>(data, tables.n, 1, tables.inverse_roots, field, Simd::splat(scale));
}

}  // namespace
}  // namespace fewbits
