// The kernels for 64-bit Arm: two residues at a time.
#include <arm_neon.h>

#include "kernels/kernels.hpp"

namespace fewbits {
namespace {

struct Lanes {
    using Vector = float64x2_t;
    static constexpr Size kWidth = 2;

    static Vector load(const double* at) { return vld1q_f64(at); }
    static Vector load(const Packed* at) {
        const uint8x16_t places = {0, 1, 2, 3, 4, 5, 16, 16, 6, 7, 8, 9, 10, 11, 16, 16};
        const uint8x16_t bytes = vld1q_u8(reinterpret_cast<const uint8_t*>(at));
        return vreinterpretq_f64_u8(vqtbx1q_u8(vreinterpretq_u8_f64(splat(0x1p52)), bytes, places)) -
               splat(kPackedOffset);
    }
    static void store(double* at, Vector x) { vst1q_f64(at, x); }
    static Vector splat(double x) { return vdupq_n_f64(x); }
    template <Size K>
    static Vector spread(const double* at) {
        return K == 1 ? load(at) : splat(*at);
    }
    template <Size K>
    static void exchange(Vector& a, Vector& b) {
        const Vector firsts = vzip1q_f64(a, b);
        b = vzip2q_f64(a, b);
        a = firsts;
    }

    static Vector permuted(Vector x, const Index* source) { return *source % 2 ? vextq_f64(x, x, 1) : x; }
    static Vector here(Vector x) { return x; }
    static Vector nearest(Vector a, Vector b) { return add_product(splat(kRounder), a, b) - splat(kRounder); }
    static Vector add_product(Vector c, Vector a, Vector b) { return vfmaq_f64(c, a, b); }
    static Vector subtract_product(Vector c, Vector a, Vector b) { return vfmsq_f64(c, a, b); }
};

}  // namespace
}  // namespace fewbits

#include "kernels/fma.hpp"
#include "kernels/generic.hpp"

constinit const fewbits::Kernels fewbits::kNeonKernels = kernels_named("neon");
