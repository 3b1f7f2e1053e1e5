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
    static Vector repeat(const double* at) {
        if constexpr (K == 1) return splat(*at);
        if constexpr (K == 2) return _mm256_set_m128d(_mm_loadu_pd(at), _mm_loadu_pd(at));
        return load(at);
    }
    static void zip(Vector& a, Vector& b) {
        const Vector even = _mm256_unpacklo_pd(a, b), odd = _mm256_unpackhi_pd(a, b);
        a = _mm256_permute2f128_pd(even, odd, 0x20);
        b = _mm256_permute2f128_pd(even, odd, 0x31);
    }
    static void unzip(Vector& a, Vector& b) {
        const Vector low = _mm256_permute2f128_pd(a, b, 0x20), high = _mm256_permute2f128_pd(a, b, 0x31);
        a = _mm256_unpacklo_pd(low, high);
        b = _mm256_unpackhi_pd(low, high);
    }

    static Vector add_product(Vector c, Vector a, Vector b) { return _mm256_fmadd_pd(a, b, c); }
    static Vector subtract_product(Vector c, Vector a, Vector b) { return _mm256_fnmadd_pd(a, b, c); }
};

}  // namespace
}  // namespace fewbits

#include "kernels/fma.hpp"
#include "kernels/generic.hpp"

constinit const fewbits::Kernels fewbits::kAvx2Kernels = kernels_named("avx2");
