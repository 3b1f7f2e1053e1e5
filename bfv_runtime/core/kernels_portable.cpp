// The kernels for any processor: one residue at a time, with 64-bit integers in place of fused multiply-adds.
#include <cstdint>

#include "kernels.hpp"

namespace fewbits {
namespace {

struct Simd {
    using Vector = double;
    static constexpr std::size_t kWidth = 1;

    static Vector load(const double* at) { return *at; }
    static void store(double* at, Vector x) { *at = x; }
    static Vector splat(double x) { return x; }
    template <std::size_t K>
    static Vector repeat(const double* at) {
        return *at;
    }
    static void zip(Vector&, Vector&) {}
    static void unzip(Vector&, Vector&) {}

    // One more rounding than a fused multiply-add has. It stays within the slack of the kernels' bounds.
    static Vector nearest(Vector a, Vector b) { return (a * b + kRounder) - kRounder; }
    static Vector subtract_multiple(Vector x, Vector k, Vector p) { return x - k * p; }

    // Both products wrap modulo 2^64, and their small difference does not.
    static Vector residue(Vector a, Vector b, Vector k, Vector p) {
        const auto word = [](double x) { return static_cast<std::uint64_t>(static_cast<std::int64_t>(x)); };
        return static_cast<double>(static_cast<std::int64_t>(word(a) * word(b) - word(k) * word(p)));
    }
};

}  // namespace
}  // namespace fewbits

#include "kernels_generic.hpp"

constinit const fewbits::Kernels fewbits::kPortableKernels = kernels_named("portable");
