// The kernels for AVX2 with FMA: four residues at a time.
#include <immintrin.h>

#include "kernels/kernels.hpp"

namespace fewbits {
namespace {

struct Lanes {
    using Vector = __m256d;
    static constexpr Size kWidth = 4;

    static Vector load(const double* at) { return _mm256_loadu_pd(at); }
    // Bytes move only within a half of the vector. From 4 bytes ahead, each half has those of two residues.
    static Vector load(const Packed* at) {
        const __m256i bytes =
            _mm256_loadu_si256(reinterpret_cast<const __m256i*>(reinterpret_cast<const char*>(at) - 4));
        const __m256i places = _mm256_setr_epi8(4, 5, 6, 7, 8, 9, -1, -1, 10, 11, 12, 13, 14, 15, -1, -1,  //
                                                0, 1, 2, 3, 4, 5, -1, -1, 6, 7, 8, 9, 10, 11, -1, -1);
        return _mm256_or_pd(_mm256_castsi256_pd(_mm256_shuffle_epi8(bytes, places)), splat(0x1p52)) -
               splat(kPackedOffset);
    }
    static void store(double* at, Vector x) { _mm256_storeu_pd(at, x); }
    static Vector splat(double x) { return _mm256_set1_pd(x); }
    template <Size K>
    static Vector spread(const double* at) {
        if constexpr (K == 4) return splat(*at);
        if constexpr (K == 2) return _mm256_permute_pd(_mm256_broadcast_pd(reinterpret_cast<const __m128d*>(at)), 12);
        return load(at);
    }
    template <Size K>
    static void exchange(Vector& a, Vector& b) {
        const Vector first = K == 1 ? _mm256_unpacklo_pd(a, b) : _mm256_insertf128_pd(a, _mm256_castpd256_pd128(b), 1);
        b = K == 1 ? _mm256_unpackhi_pd(a, b) : _mm256_permute2f128_pd(a, b, 0x31);
        a = first;
    }

    static Vector permuted(Vector x, const Index* source) {
        const __m256i lanes = _mm256_cvtepu16_epi64(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(source)));
        const __m256i halves = _mm256_shuffle_epi32(lanes + lanes, 0xA0) | _mm256_set1_epi64x(1LL << 32);
        return _mm256_castps_pd(_mm256_permutevar8x32_ps(_mm256_castpd_ps(x), halves));
    }
    static Vector here(Vector x) {
        asm volatile("" : "+x"(x));
        return x;
    }
    // On AMD's processors this runs beside the fused multiply-adds, and is faster than adding kRounder by one of them.
    static Vector nearest(Vector a, Vector b) {
        return _mm256_round_pd(a * b, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    }
    static Vector add_product(Vector c, Vector a, Vector b) { return _mm256_fmadd_pd(a, b, c); }
    static Vector subtract_product(Vector c, Vector a, Vector b) { return _mm256_fnmadd_pd(a, b, c); }
};

}  // namespace
}  // namespace fewbits

#include "kernels/fma.hpp"
#include "kernels/generic.hpp"

constinit const fewbits::Kernels fewbits::kAvx2Kernels = kernels_named("avx2");
