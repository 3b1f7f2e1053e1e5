// The exact arithmetic of `Simd` (see field.hpp), for any `Lanes` that has fused multiply-adds:
//   add_product(c, a, b) = c + a * b,   subtract_product(c, a, b) = c - a * b,   each rounded once.
#pragma once

#include "kernels/kernels.hpp"

namespace fewbits {
namespace {

struct Simd : Lanes {
    class Product {
      public:
        Product(Vector a, Vector b) : high_(a * b), excess_(subtract_product(high_, a, b)) {}

        Vector less(Vector k, Vector p) const { return subtract_product(high_, k, p) - excess_; }

      private:
        Vector high_, excess_;
    };

    // `high` stays between 2^100 and 2^101, so it takes the multiple of 2^48 nearest each product, and `low` takes the
    // rest, which is 2^47 at most. A product costs 4 instructions, where reducing it and adding it would cost 7.
    class Total {
      public:
        Total() = default;
        explicit Total(Vector start) : high_(splat(kCentre)), low_(start) {}

        void add(Vector a, Vector b) {
            const Vector before = high_;
            high_ = add_product(before, a, b);
            low_ += add_product(before - high_, a, b);
        }

        void add(Vector x) { low_ += x; }

        Vector congruent(Vector p, Vector inverse) const {
            const Vector high = high_ - splat(kCentre);
            return subtract_product(high, nearest(high, inverse), p) + low_;
        }

      private:
        static constexpr double kCentre = 0x1.8p100;
        Vector high_, low_;
    };
};

}  // namespace
}  // namespace fewbits
