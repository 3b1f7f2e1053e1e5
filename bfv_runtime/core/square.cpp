// The method is Halevi, Polyakov and Shoup's. The ciphertext is extended to further primes B, squared over the
// integers modulo Q B, scaled by t / Q into B, and brought back to Q. The scaled coefficients are under t n Q / 2,
// so B > 2 t n Q keeps them far from where the way back could round wrongly.
#include "square.hpp"

#include <array>
#include <cmath>

namespace fewbits {
namespace {

// Takes integers from their residues modulo some primes, with product F, to their residue modulo any other prime:
//   x = sum of y_i F / f_i - v F,   y_i = x (F / f_i)^-1 mod f_i,   v = round(sum of y_i / f_i).
// That gives the x nearest zero. Within 2^-40 F of a tie it may give the other one, which is as good to us.
class Conversion {
  public:
    explicit Conversion(std::span<const Prime> from) : from_(from), parts_(from.size() + 1, 1, from[0].n()) {}

    // Starts on x = `factor` times the integers whose limbs begin at polys.at(row, column).
    void begin(const Limbs& polys, Size row, Size column, Word factor = 1) {
        std::vector<Scaled> fractions;
        for (Size i = 0; i < from_.size(); ++i) {
            const Prime& prime = from_[i];
            const double weight = prime.centred(prime.multiply(factor, prime.invert(product(from_, prime, i))));
            prime.sum(parts_.at(i, 0), {{polys.at(row, column + i), weight}});
            fractions.push_back({parts_.at(i, 0), prime.modulus().inverse});
        }
        from_[0].kernels().rounded_sum(parts_.at(from_.size(), 0), fractions.data(), fractions.size(), from_[0].n());
    }

    // The terms whose sum is `factor` times x modulo `to`.
    std::vector<Scaled> terms(const Prime& to, Word factor = 1) const {
        std::vector<Scaled> terms;
        for (Size i = 0; i <= from_.size(); ++i) {  // at i = size nothing is skipped, and the product is F
            const double weight = to.centred(to.multiply(factor, product(from_, to, i)));
            terms.push_back({parts_.at(i, 0), i < from_.size() ? weight : -weight});
        }
        return terms;
    }

  private:
    std::span<const Prime> from_;
    Limbs parts_;  // each y_i, then v
};

// (c0 + c1 s)^2 over the integers, as 3 rows of limbs: those of `data`, then those of `auxiliary`.
Limbs tensor(const Ciphertext& source, std::span<const Prime> data, std::span<const Prime> auxiliary) {
    const Size level = data.size(), n = source.ring->n();
    Limbs polys(3, level + auxiliary.size(), n);
    Conversion extension(data);
    for (Size row = 0; row < 2; ++row) {
        extension.begin(source.limbs, row, 0);
        for (Size j = 0; j < auxiliary.size(); ++j)
            auxiliary[j].sum(polys.at(row, level + j), extension.terms(auxiliary[j]));
    }
    for (Size i = 0; i < level + auxiliary.size(); ++i) {
        const Prime& prime = i < level ? data[i] : auxiliary[i - level];
        for (Size row = 0; row < 2; ++row)
            prime.forward(polys.at(row, i), (i < level ? source.limbs : polys).at(row, i));
        prime.kernels().tensor_square(polys.at(0, i), polys.at(1, i), polys.at(2, i), n, prime.modulus());
        for (Size row = 0; row < 3; ++row) prime.inverse(polys.at(row, i));
    }
    return polys;
}

// Leaves round(t x / Q) = (t x - r) / Q in the limbs of `data`, with r the centred residue of t x modulo Q.
void rescale(Limbs& polys, Word t, std::span<const Prime> data, std::span<const Prime> auxiliary) {
    const Size level = data.size();
    Conversion remainder(data), back(auxiliary);
    for (Size row = 0; row < 3; ++row) {
        remainder.begin(polys, row, 0, t);
        for (Size j = 0; j < auxiliary.size(); ++j) {
            const Prime& prime = auxiliary[j];
            const Word over_q = prime.invert(product(data, prime));
            std::vector<Scaled> terms = remainder.terms(prime, prime.value() - over_q);
            terms.push_back({polys.at(row, level + j), prime.centred(prime.multiply(t, over_q))});
            prime.sum(polys.at(row, level + j), terms);
        }
        back.begin(polys, row, level);
        for (Size i = 0; i < level; ++i) data[i].sum(polys.at(row, i), back.terms(data[i]));
    }
}

}  // namespace

Ciphertext square(const Encoder& encoder, const Ciphertext& source, const SwitchKey& relinearisation_key) {
    const Ring& ring = encoder.ring();
    const Size level = source.level, n = ring.n();
    check_sources(ring, level, std::array{&source});
    relinearisation_key.check(ring, level);
    require(relinearisation_key.galois() == 1, "a square needs the relinearisation key, not a Galois key");

    const auto data = ring.data_primes(level);
    double bits = 1 + std::log2(static_cast<double>(encoder.t()) * static_cast<double>(n));
    for (const Prime& prime : data) bits += std::log2(static_cast<double>(prime.value()));
    const auto auxiliary = ring.auxiliary_primes(bits);
    Limbs polys = tensor(source, data, auxiliary);
    rescale(polys, encoder.t(), data, auxiliary);

    Limbs switched(2, level + 1, n), digits(level, 1, n);
    for (Size i = 0; i <= level; ++i) {
        decompose(digits, ring.extended(i, level), level, polys, 2);
        relinearisation_key.multiply(switched.at(0, i), switched.at(1, i), digits, level, i, nullptr);
    }
    return divide_by_p(source.ring, level, switched, &polys);
}

}  // namespace fewbits
