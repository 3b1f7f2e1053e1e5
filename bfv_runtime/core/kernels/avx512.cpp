// The kernels for AVX-512F: eight residues at a time.
#include <immintrin.h>

#include "kernels/kernels.hpp"

namespace fewbits {
namespace {

struct Lanes {
    using Vector = __m512d;
    static constexpr Size kWidth = 8;

    static Vector load(const double* at) { return _mm512_loadu_pd(at); }
    // Every two residues take three 32-bit words, and the second starts half way through one.
    static Vector load(const Packed* at) {
        const __m512i places = _mm512_setr_epi32(0, 1, 1, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9, 10, 10, 11);
        const __m512i words = _mm512_maskz_permutexvar_epi32(0xFFFF, places, _mm512_maskz_loadu_epi32(0x0FFF, at));
        const __m512i low = _mm512_mask_srli_epi64(words, 0xAA, words, 16) & _mm512_set1_epi64(0xFFFFFFFFFFFF);
        return _mm512_castsi512_pd(low | _mm512_castpd_si512(splat(0x1p52))) - splat(kPackedOffset);
    }
    static void store(double* at, Vector x) { _mm512_storeu_pd(at, x); }
    static Vector splat(double x) { return _mm512_set1_pd(x); }
    static __m512i lanes(auto index) {
        return _mm512_setr_epi64(index(0), index(1), index(2), index(3), index(4), index(5), index(6), index(7));
    }
    template <Size K>
    static Vector spread(const double* at) {
        if constexpr (K == 1) return load(at);
        if constexpr (K == kWidth) return splat(*at);
        const Vector few = _mm512_maskz_loadu_pd((1 << kWidth / K) - 1, at);
        return _mm512_maskz_permutexvar_pd(0xFF, lanes([](Size i) { return i / K; }), few);
    }
    template <Size K>
    static void exchange(Vector& a, Vector& b) {
        const Vector first = _mm512_permutex2var_pd(a, lanes([](Size i) { return i & K ? kWidth + i - K : i; }), b);
        b = _mm512_permutex2var_pd(a, lanes([](Size i) { return i & K ? kWidth + i : i + K; }), b);
        a = first;
    }

    static Vector permuted(Vector x, const Index* source) {
        const __m128i lanes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source));
        return _mm512_maskz_permutexvar_pd(0xFF, _mm512_maskz_cvtepu16_epi64(0xFF, lanes), x);
    }
    static Vector here(Vector x) {
        asm volatile("" : "+v"(x));
        return x;
    }
    static Vector nearest(Vector a, Vector b) { return add_product(splat(kRounder), a, b) - splat(kRounder); }
    static Vector add_product(Vector c, Vector a, Vector b) { return _mm512_fmadd_pd(a, b, c); }
    static Vector subtract_product(Vector c, Vector a, Vector b) { return _mm512_fnmadd_pd(a, b, c); }
};

}  // namespace
}  // namespace fewbits

#include "kernels/fma.hpp"
#include "kernels/generic.hpp"

constinit const fewbits::Kernels fewbits::kAvx512Kernels = kernels_named("avx512");
