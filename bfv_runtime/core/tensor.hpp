// The square of a ciphertext ahead of its relinearisation, by the method of Halevi, Polyakov and Shoup.
//
// The ciphertext is extended to further primes B, squared over the integers modulo Q B, scaled by t / Q into B, and
// brought back to Q. The scaled coefficients are under t n Q / 2, so B > 2 t n Q keeps them far from where the way back
// could round wrongly. A sum of squares needs that times the sum of its weights' magnitudes, its gain.
#pragma once

#include "pass.hpp"

namespace fewbits {

// Takes integers from their residues modulo some primes, with product F, to their residues modulo other primes:
//   x = sum of y_i F / f_i - v F,   y_i = x (F / f_i)^-1 mod f_i,   v = round(sum of y_i / f_i).
// That gives the x nearest zero. Within 2^-40 F of a tie it may give the other one, which is as good to us.
class Conversion {
  public:
    // The result modulo to[j] is multiplied by factors[j].
    Conversion(std::span<const Prime> from, std::span<const Prime> to, const std::vector<Word>& factors);

    // y_i / x, modulo f_i.
    Word share(Size i) const { return shares_[i]; }

    // Adds the sum for v to `pass`. The limbs are those of each y_i, and last the one that v is written to.
    void count_wraps(Pass& pass, std::span<double* const> limbs) const;

    // The terms whose sum is the result modulo to[j].
    std::vector<Scaled> terms(Size j, std::span<double* const> limbs) const;

  private:
    std::span<const Prime> from_;
    std::vector<Word> shares_;
    std::vector<std::vector<double>> weights_;
};

// A tensor is 3 rows of limbs in NTT form: those of Q, then those of B.
class Tensors {
  public:
    Tensors(const Ring& ring, Size level, Word t, double gain);

    Size level() const { return data_.size(); }
    Size limbs() const { return level() + auxiliary_.size(); }
    const Prime& prime(Size i) const { return i < level() ? data_[i] : auxiliary_[i - level()]; }

    // (c0 + c1 s)^2 over the integers.
    Limbs square(const Ciphertext& source) const;

    // From a tensor x to round(t x / Q), in coefficient form in the limbs of Q.
    void rescale(Limbs& polys) const;

  private:
    const Ring& ring_;
    Word t_;
    std::span<const Prime> data_, auxiliary_;
    Conversion extension_, back_;
    std::vector<Word> over_q_;  // modulo each prime of B: its share in `back_`, divided by Q
    Conversion remainder_;
};

}  // namespace fewbits
