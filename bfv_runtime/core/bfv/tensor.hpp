// The square of a ciphertext ahead of its relinearisation, by the method of Halevi, Polyakov and Shoup.
//
// The ciphertext is extended to further primes B, squared over the integers modulo Q B, scaled by t / Q into B, and
// brought back to Q. The scaled coefficients are under t n Q / 2, so B > 2 t n Q keeps them far from where the way back
// could round wrongly. A sum of squares needs that times the sum of its weights' magnitudes, its gain.
#pragma once

#include "bfv/bfv_ring.hpp"
#include "ring/basis_conversion.hpp"
#include "rlwe/ciphertext.hpp"

namespace fewbits {

// A tensor is 3 polynomials in NTT form, with the limbs of Q and then those of B. This class makes and scales them.
class Tensors {
  public:
    Tensors(const BfvRing& ring, Size level, Word t, double gain)
        : ring_(ring),
          t_(t),
          data_(ring.basis().primes(level)),
          auxiliary_(ring.auxiliary_primes(level, t, gain)),
          extension_(data_, auxiliary_, std::vector<Word>(auxiliary_.size(), 1)),
          back_(auxiliary_, data_, std::vector<Word>(level, 1)),
          over_q_(inverses_over_q()),
          remainder_(data_, auxiliary_, over_q_) {}

    Size level() const { return data_.size(); }
    Size limbs() const { return level() + auxiliary_.size(); }
    const Prime& prime(Size i) const { return i < level() ? data_[i] : auxiliary_[i - level()]; }

    // Returns (c0 + c1 s)^2 over the integers.
    Limbs square(const Ciphertext& source) const {
        Limbs polys = ring_.limbs(3, limbs());
        const auto scaled = limbs_of(polys, 2, 0, level(), polys.at(2, level()));  // unused until the product
        FusedSums fused(ring_);
        for (Size poly = 0; poly < 2; ++poly) {
            for (Size i = 0; i < level(); ++i) {
                const Scaled term[] = {{source.limbs.at(poly, i), data_[i].centred(extension_.punctured_inverse(i))}};
                fused.sum(scaled[i], data_[i], term);
            }
            extension_.count_overflows(fused, scaled);
            for (Size j = 0; j < auxiliary_.size(); ++j) {
                fused.sum(polys.at(poly, level() + j), auxiliary_[j], extension_.terms(j, scaled));
            }
        }
        fused.run();
        ring_.for_each(limbs(), [&](Size i) {
            for (Size poly = 0; poly < 2; ++poly) {
                prime(i).forward(polys.at(poly, i), (i < level() ? source.limbs : polys).at(poly, i));
            }
            ring_.kernels().tensor_square(polys.at(0, i), polys.at(1, i), polys.at(2, i), ring_.n(),
                                          prime(i).modulus());
        });
        return polys;
    }

    // Takes a tensor x to round(t x / Q), in coefficient form in the limbs of Q. That is (t x - r) / Q, with r the
    // centred residue of t x modulo Q. Each product with a constant rides on an inverse NTT or a conversion's weights.
    void scale_down(Limbs& polys) const {
        ring_.for_each(3, [&](Size poly) {
            ring_.for_each(limbs(), [&](Size i) {
                const Word factor = i < level() ? remainder_.punctured_inverse(i) : over_q_[i - level()];
                prime(i).inverse(polys.at(poly, i), prime(i).multiply(t_, factor));
            });
            Limbs overflows = ring_.limbs(1, 1);
            const auto in_q = limbs_of(polys, poly, 0, level(), overflows.at(0, 0));
            const auto in_b = limbs_of(polys, poly, level(), auxiliary_.size(), overflows.at(0, 0));
            FusedSums fused(ring_);
            remainder_.count_overflows(fused, in_q);
            for (Size j = 0; j < auxiliary_.size(); ++j) {
                std::vector<Scaled> terms = remainder_.terms(j, in_q);
                for (Scaled& term : terms) term.factor = -term.factor;
                terms.push_back({in_b[j], 1});
                fused.sum(in_b[j], auxiliary_[j], terms);
            }
            back_.count_overflows(fused, in_b);
            for (Size i = 0; i < level(); ++i) fused.sum(in_q[i], data_[i], back_.terms(i, in_b));
            fused.run();
        });
    }

  private:
    std::vector<Word> inverses_over_q() const {
        std::vector<Word> factors;
        for (const Prime& prime : auxiliary_) {
            factors.push_back(
                prime.multiply(back_.punctured_inverse(factors.size()), prime.invert(product(data_, prime))));
        }
        return factors;
    }

    // Returns `count` limbs of a polynomial, and then `last`.
    static std::vector<double*> limbs_of(Limbs& polys, Size poly, Size first, Size count, double* last) {
        std::vector<double*> limbs;
        for (Size i = 0; i < count; ++i) limbs.push_back(polys.at(poly, first + i));
        limbs.push_back(last);
        return limbs;
    }

    const BfvRing& ring_;
    Word t_;
    std::span<const Prime> data_, auxiliary_;
    BasisConversion extension_, back_;
    std::vector<Word> over_q_;  // modulo each prime of B: its punctured inverse in `back_`, divided by Q
    BasisConversion remainder_;
};

}  // namespace fewbits
