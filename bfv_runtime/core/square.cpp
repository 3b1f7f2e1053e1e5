// The method is Halevi, Polyakov and Shoup's. The ciphertext is extended to further primes B, squared over the
// integers modulo Q B, scaled by t / Q into B, and brought back to Q. The scaled coefficients are under t n Q / 2,
// so B > 2 t n Q keeps them far from where the way back could round wrongly. A sum of squares needs
// that times the sum of its weights' magnitudes.
#include "square.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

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

// (c0 + c1 s)^2 over the integers, as 3 rows of limbs in NTT form: those of `data`, then those of `auxiliary`.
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

// Checks the key, and gives the primes B for sums of squares whose weights' magnitudes add up to `gain` or less.
std::span<const Prime> auxiliary_for(const Encoder& encoder, Size level, const SwitchKey& key, double gain) {
    const Ring& ring = *encoder.ring();
    key.check(ring, level);
    require(key.galois() == 1, "a square needs the relinearisation key, not a Galois key");
    require(std::log2(gain) < kMaxGainBits, "the weights of a sum of squares are too large");
    double bits = 1 + std::log2(gain * static_cast<double>(encoder.t()) * static_cast<double>(ring.n()));
    for (const Prime& prime : ring.data_primes(level)) bits += std::log2(static_cast<double>(prime.value()));
    return ring.auxiliary_primes(bits);
}

// From a tensor, which it overwrites, to a ciphertext.
Ciphertext finish(const Encoder& encoder, Size level, Limbs& polys, std::span<const Prime> auxiliary,
                  const SwitchKey& key) {
    const Ring& ring = *encoder.ring();
    const auto data = ring.data_primes(level);
    for (Size i = 0; i < level + auxiliary.size(); ++i) {
        for (Size row = 0; row < 3; ++row) (i < level ? data[i] : auxiliary[i - level]).inverse(polys.at(row, i));
    }
    rescale(polys, encoder.t(), data, auxiliary);
    Limbs switched(2, level + 1, ring.n()), digits(level, 1, ring.n());
    for (Size i = 0; i <= level; ++i) {
        decompose(digits, ring.extended(i, level), level, polys, 2);
        key.multiply(switched.at(0, i), switched.at(1, i), digits, level, i, nullptr);
    }
    return divide_by_p(encoder.ring(), level, switched, &polys);
}

// The most tensors that are held at a time. Each sum is read and written once for this many.
constexpr Size kGroup = 16;

// A row's terms among one group of sources.
struct Share {
    Size row;
    std::vector<Size> terms;
};

// Adds the shares of one group to their rows' sums. A sum that is still empty starts from zero.
void accumulate(std::vector<Limbs>& sums, const std::vector<Share>& shares, const std::vector<Limbs>& tensors,
                const ScalarRows& rows, std::span<const Prime> data, std::span<const Prime> auxiliary) {
    const Size n = data[0].n(), limbs = data.size() + auxiliary.size();
    std::vector<bool> started;
    for (const Share& share : shares) {
        started.push_back(!sums[share.row].empty());
        if (!started.back()) sums[share.row] = Limbs(3, limbs, n);
    }
    std::vector<Scaled> terms;
    for (Size i = 0; i < limbs; ++i) {
        const Prime& prime = i < data.size() ? data[i] : auxiliary[i - data.size()];
        for (Size poly = 0; poly < 3; ++poly) {
            for (Size s = 0; s < shares.size(); ++s) {
                double* sum = sums[shares[s].row].at(poly, i);
                terms.assign(started[s], {sum, 1});
                for (const Size k : shares[s].terms) {
                    const Limbs& tensor = tensors[rows.column(k) % tensors.size()];
                    terms.push_back({tensor.at(poly, i), prime.centred_signed(rows.weights[k])});
                }
                prime.scalar_sum(sum, terms, 0, n);
            }
        }
    }
}

}  // namespace

Ciphertext square(const Encoder& encoder, const Ciphertext& source, const SwitchKey& relinearisation_key) {
    const Size level = source.level;
    check_sources(*encoder.ring(), level, std::array{&source});
    const auto auxiliary = auxiliary_for(encoder, level, relinearisation_key, 1);
    Limbs polys = tensor(source, encoder.ring()->data_primes(level), auxiliary);
    return finish(encoder, level, polys, auxiliary, relinearisation_key);
}

std::vector<Ciphertext> square_sums(const Encoder& encoder, Size level, Ciphertexts sources, const ScalarRows& rows,
                                    const SwitchKey& relinearisation_key) {
    check_sources(*encoder.ring(), level, sources);
    rows.check(sources.size());
    Size group = 1;
    double gain = 1;
    for (Size r = 0; r < rows.count(); ++r) {
        double size = 0;
        for (Size k = rows.begin(r); k < rows.end(r); ++k) size += std::abs(static_cast<double>(rows.weights[k]));
        gain = std::max(gain, size);
        group = std::clamp(rows.end(r) - rows.begin(r), group, kGroup);
    }
    const auto data = encoder.ring()->data_primes(level);
    const auto auxiliary = auxiliary_for(encoder, level, relinearisation_key, gain);

    // By group. A row with no terms has an empty share of the first.
    std::vector<std::vector<Share>> shares(sources.size() / group + 1);
    std::vector<Size> last(rows.count());
    for (Size r = 0; r < rows.count(); ++r) {
        if (rows.begin(r) == rows.end(r)) shares[0].push_back({r, {}});
        for (Size k = rows.begin(r); k < rows.end(r); ++k) {
            auto& of_group = shares[rows.column(k) / group];
            if (of_group.empty() || of_group.back().row != r) of_group.push_back({r, {}});
            of_group.back().terms.push_back(k);
            last[r] = std::max(last[r], rows.column(k) / group);
        }
    }
    std::vector<Limbs> sums(rows.count()), tensors(group);
    std::vector<std::optional<Ciphertext>> finished(rows.count());
    for (Size g = 0; g < shares.size(); ++g) {
        for (Size s = g * group; s < std::min((g + 1) * group, sources.size()); ++s) {
            tensors[s % group] = Limbs();  // first, so that the next one takes the same memory
            tensors[s % group] = tensor(*sources[s], data, auxiliary);
        }
        accumulate(sums, shares[g], tensors, rows, data, auxiliary);
        for (const Share& share : shares[g]) {
            if (last[share.row] != g) continue;
            finished[share.row] = finish(encoder, level, sums[share.row], auxiliary, relinearisation_key);
            encoder.add_constant(*finished[share.row], rows.biases[share.row]);
            sums[share.row] = Limbs();
        }
    }
    std::vector<Ciphertext> results;
    for (auto& each : finished) results.push_back(std::move(*each));
    return results;
}

}  // namespace fewbits
