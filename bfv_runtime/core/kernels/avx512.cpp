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
    // The unmasked broadcasts of GCC 12 start from an undefined vector, and warn about it.
    template <Size K>
    static Vector repeat(const double* at) {
        if constexpr (K == 1) return splat(*at);
        if constexpr (K == 2)
            return _mm512_castps_pd(_mm512_maskz_broadcast_f32x4(0xFFFF, _mm_castpd_ps(_mm_loadu_pd(at))));
        if constexpr (K == 4) return _mm512_maskz_broadcast_f64x4(0xFF, _mm256_loadu_pd(at));
        return load(at);
    }
    static void zip(Vector& a, Vector& b) {
        shuffle(a, b, _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11), _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15));
    }
    static void unzip(Vector& a, Vector& b) {
        shuffle(a, b, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15));
    }
    static void shuffle(Vector& a, Vector& b, __m512i into_a, __m512i into_b) {
        const Vector first = _mm512_permutex2var_pd(a, into_a, b);
        b = _mm512_permutex2var_pd(a, into_b, b);
        a = first;
    }

    static Vector add_product(Vector c, Vector a, Vector b) { return _mm512_fmadd_pd(a, b, c); }
    static Vector subtract_product(Vector c, Vector a, Vector b) { return _mm512_fnmadd_pd(a, b, c); }
};

}  // namespace
}  // namespace fewbits

#include "kernels/fma.hpp"
#include "kernels/generic.hpp"

constinit const fewbits::Kernels fewbits::kAvx512Kernels = kernels_named("avx512");
