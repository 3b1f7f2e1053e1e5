// The kernels for any processor: one residue at a time, with 64-bit integers in place of fused multiply-adds.
#include <cstdint>

#include "kernels/kernels.hpp"

namespace fewbits {
namespace {

struct Simd {
    using Vector = double;
    static constexpr Size kWidth = 1;

    static Vector load(const double* at) { return *at; }
    static Vector load(const Packed* at) {
        std::uint64_t word;
        __builtin_memcpy(&word, at, sizeof word);
        return static_cast<double>(static_cast<std::int64_t>(word & 0xFFFFFFFFFFFF)) - 0x1p47;
    }
    static void store(double* at, Vector x) { *at = x; }
    static Vector splat(double x) { return x; }
    template <Size K>
    static Vector spread(const double* at) {
        return *at;
    }
    template <Size K>
    static void exchange(Vector&, Vector&) {}

    static Vector permuted(Vector x, const Index*) { return x; }
    static Vector here(Vector x) { return x; }
    static Vector nearest(Vector a, Vector b) { return (a * b + kRounder) - kRounder; }
    static Vector add_product(Vector x, Vector a, Vector b) { return x + a * b; }
    static Vector subtract_product(Vector x, Vector a, Vector b) { return x - a * b; }

    static std::uint64_t word(double x) { return static_cast<std::uint64_t>(static_cast<std::int64_t>(x)); }
    static double number(std::uint64_t x) { return static_cast<double>(static_cast<std::int64_t>(x)); }

    // Both products wrap modulo 2^64, and their small difference does not.
    class Product {
      public:
        Product(Vector a, Vector b) : wrapped_(word(a) * word(b)) {}

        Vector less(Vector k, Vector p) const { return number(wrapped_ - word(k) * word(p)); }

      private:
        std::uint64_t wrapped_;
    };

    // The sum modulo 2^64, and an estimate of it that is off by less than 5 p.
    class Total {
      public:
        Total() = default;
        explicit Total(Vector start) : wrapped_(word(start)), estimate_(start) {}

        void add(Vector a, Vector b) { wrapped_ += word(a) * word(b), estimate_ += a * b; }

        void add(Vector x) { wrapped_ += word(x), estimate_ += x; }

        Vector congruent(Vector p, Vector inverse) const {
            return number(wrapped_ - word(nearest(estimate_, inverse)) * word(p));
        }

      private:
        std::uint64_t wrapped_;
        double estimate_;
    };
};

}  // namespace
}  // namespace fewbits

#include "kernels/generic.hpp"

constinit const fewbits::Kernels fewbits::kPortableKernels = kernels_named("portable");
