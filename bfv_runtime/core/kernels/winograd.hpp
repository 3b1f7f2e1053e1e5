// Many sums of the same few limbs, each limb times a scalar, with half the products. That is Winograd's rule:
//   x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1,   where all sums share x0 x1, and all residues w0 w1.
#pragma once

#include "kernels/field.hpp"

namespace fewbits {
namespace {

struct Strip {
    Vector runs[kRuns];
};

// The sums of up to kTerms centred strips. Lazy: a pair adds 3 * 2^94 at most, and two rests.
class SharedSums {
  public:
    static constexpr Size kTerms = 16;

    SharedSums(const Strip* strips, Size count) : strips_(strips), count_(count) {
        for (Total& total : shared_) total = Total(Vector{});
        for (Size k = 0; k + 1 < count; k += 2) {
            for (Size r = 0; r < kRuns; ++r) shared_[r].add(-strips[k].runs[r], strips[k + 1].runs[r]);
        }
    }

    // What `sum` needs to know of centred weights.
    static Vector correction(const double* weights, Size count, const Field& field) {
        Total total(Vector{});
        for (Size k = 0; k + 1 < count; k += 2) total.add(Simd::splat(-weights[k]), Simd::splat(weights[k + 1]));
        return field.reduce(total);
    }

    // `start` + the sum, centred. `start` holds the correction, and is under 2^50 + 2^49.
    [[gnu::always_inline]] Strip sum(const double* weights, const Strip& start, const Field& field) const {
        Total totals[kRuns];
        for (Size r = 0; r < kRuns; ++r) totals[r] = shared_[r], totals[r].add(start.runs[r]);
        Size k = 0;
        for (; k + 1 < count_; k += 2) {
            const Vector w0 = Simd::splat(weights[k]), w1 = Simd::splat(weights[k + 1]);
            for (Size r = 0; r < kRuns; ++r) totals[r].add(strips_[k].runs[r] + w1, strips_[k + 1].runs[r] + w0);
        }
        for (Size r = 0; k < count_ && r < kRuns; ++r) totals[r].add(strips_[k].runs[r], Simd::splat(weights[k]));
        Strip sums;
        for (Size r = 0; r < kRuns; ++r) sums.runs[r] = field.reduce(totals[r]);
        return sums;
    }

  private:
    const Strip* strips_;
    Size count_;
    Total shared_[kRuns];
};

}  // namespace
}  // namespace fewbits
