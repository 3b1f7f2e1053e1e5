// The kernels for AVX2 with FMA: four residues at a time.
#include <immintrin.h>

#include "kernels.hpp"

namespace fewbits {
namespace {

struct Simd {
    using Vector = __m256d;
    static constexpr std::size_t kWidth = 4;

    static Vector load(const double* at) { return _mm256_loadu_pd(at); }
    static void store(double* at, Vector x) { _mm256_storeu_pd(at, x); }
    static Vector splat(double x) { return _mm256_set1_pd(x); }
    template <std::size_t K>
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

    static Vector nearest(Vector a, Vector b) { return _mm256_fmadd_pd(a, b, splat(kRounder)) - splat(kRounder); }
    static Vector subtract_multiple(Vector x, Vector k, Vector p) { return _mm256_fnmadd_pd(k, p, x); }
    static Vector residue(Vector a, Vector b, Vector k, Vector p) {
        const Vector high = a * b;
        return subtract_multiple(high, k, p) + _mm256_fmsub_pd(a, b, high);
    }
};

}  // namespace
}  // namespace fewbits

#include "kernels_generic.hpp"

constinit const fewbits::Kernels fewbits::kAvx2Kernels = kernels_named("avx2");
