// The kernels for AVX-512F: eight residues at a time.
#include <immintrin.h>

#include "kernels.hpp"

namespace fewbits {
namespace {

struct Simd {
    using Vector = __m512d;
    static constexpr std::size_t kWidth = 8;

    static Vector load(const double* at) { return _mm512_loadu_pd(at); }
    static void store(double* at, Vector x) { _mm512_storeu_pd(at, x); }
    static Vector splat(double x) { return _mm512_set1_pd(x); }
    // The unmasked broadcasts of GCC 12 start from an undefined vector, and warn about it.
    template <std::size_t K>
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

    static Vector nearest(Vector a, Vector b) { return _mm512_fmadd_pd(a, b, splat(kRounder)) - splat(kRounder); }
    static Vector subtract_multiple(Vector x, Vector k, Vector p) { return _mm512_fnmadd_pd(k, p, x); }
    static Vector residue(Vector a, Vector b, Vector k, Vector p) {
        const Vector high = a * b;
        return subtract_multiple(high, k, p) + _mm512_fmsub_pd(a, b, high);
    }
};

}  // namespace
}  // namespace fewbits

#include "kernels_generic.hpp"

constinit const fewbits::Kernels fewbits::kAvx512Kernels = kernels_named("avx512");
