// Holds the kernels named by KERNELS against the portable ones, residue for residue. See test_other_processors.py.
#include <cmath>
#include <cstdio>
#include <random>

#include "ring/prime.hpp"

using namespace fewbits;
using Values = std::vector<double>;

namespace {

constexpr Size kTerms = 40;

// What every kernel gives on random residues, half of which are the largest that there are.
Values results(Word p, Size n, const Kernels& kernels) {
    const Prime prime(p, n, kernels);
    std::mt19937_64 random(n);
    const auto residue = [&] { return prime.centred(random() % 2 ? random() : p / 2 + random() % 2); };
    Values limbs(3 * kTerms * n), all, out(2 * n);
    for (double& each : limbs) each = residue();
    std::vector<Packed> room(limbs.size() + 4);
    Packed* packed = room.data() + 2;
    pack(packed, limbs.data(), limbs.size());

    std::vector<Scaled> large, small, fractions;
    std::vector<DiagonalProduct> diagonals;
    std::vector<KeyProduct> keys;
    std::vector<LimbProduct> tensors;
    std::vector<LimbPair> pairs;
    for (Size at = 0; at < limbs.size(); at += 3 * n) {
        large.push_back({&limbs[at], residue()});
        small.push_back({&limbs[at], static_cast<double>(random() % 17) - 8});
        fractions.push_back({&limbs[at], 0x1p-40});
        diagonals.push_back({packed + at, &limbs[at + n], &limbs[at + 2 * n], {packed}});
        keys.push_back({&limbs[at], packed + at + n, packed + at + 2 * n, {packed, packed}});
        tensors.push_back({&limbs[at], &limbs[at + n], &limbs[at + 2 * n]});
        pairs.push_back({&limbs[at + n], &limbs[at + 2 * n]});
    }
    const auto keep = [&] { all.insert(all.end(), out.begin(), out.end()); };
    prime.forward(&out[0], &limbs[0]), keep();
    prime.inverse(&out[0], 12345), keep();
    for (const Size count : {Size{0}, Size{1}, Size{15}, kTerms}) {
        kernels.weighted_sum(&out[0], large.data(), count, 0, n, prime.modulus()), keep();
        kernels.small_sum(&out[0], small.data(), count, 3, 0, n, prime.modulus()), keep();
        kernels.rounded_sum(&out[0], fractions.data(), count, 0, n), keep();
        kernels.diagonal_products(&out[0], &out[n], diagonals.data(), count, nullptr, n, prime.modulus()), keep();
        kernels.key_products(&out[0], &out[n], keys.data(), count, &limbs[n], n, prime.modulus()), keep();
        kernels.limb_products(&out[0], &out[n], tensors.data(), count, &limbs[n], n, prime.modulus()), keep();
        kernels.scaled_pairs(&out[0], &out[n], pairs.data(), &limbs[0], count, 0, n, prime.modulus()), keep();
        for (const LimbPair b : {LimbPair{}, pairs[1]}) {
            kernels.relinearise(&out[0], &out[n], {keys.data(), count, pairs[0], b, limbs[0], limbs[1]}, n,
                                prime.modulus()),
                keep();
        }
    }
    std::vector<const double*> sources;
    for (const LimbPair& pair : pairs) sources.push_back(pair.first);
    const Values inverses(kTerms, prime.modulus().inverse);
    const Conversion::Target targets[] = {{&out[0], &limbs[0], prime.modulus()},
                                          {&out[n], &limbs[50], prime.modulus()}};
    for (const Size count : {2, 7, 16, 17, 40})
        kernels.convert({sources.data(), inverses.data(), count, targets, 2}, 0, n), keep();
    kernels.multiply(&out[0], &limbs[0], &limbs[n], n, prime.modulus()), keep();
    std::vector<Index> source(n);
    for (Size i = 0; i < n; ++i) source[i] = static_cast<Index>((i / 8 * 5 + 3) * 8 + ((i ^ i / 8) % 8));
    kernels.permute(&out[0], &out[n], pairs[0], source.data(), n), keep();
    Values tensors_of_series(15 * n);
    std::vector<double*> outs;
    for (Size at = 0; at < tensors_of_series.size(); at += n) outs.push_back(&tensors_of_series[at]);
    kernels.series({&pairs[0], &pairs[16], 16, 16, outs.data(), 5}, &limbs[0], 0, n, prime.modulus());
    all.insert(all.end(), tensors_of_series.begin(), tensors_of_series.end());
    kernels.tensor_square(&limbs[0], &limbs[n], &limbs[2 * n], n, prime.modulus());
    for (Size i = 0; i < 3 * n; ++i) all.push_back(prime.centred_signed(std::llround(limbs[i])));
    return all;
}

}  // namespace

int main() {
    for (const Size n : {128, 256, 4096, 8192}) {
        for (const int bits : {20, 48}) {
            Word p = (Word{1} << bits) - 2 * n + 1;
            while (!is_prime(p)) p -= 2 * n;
            if (results(p, n, KERNELS) != results(p, n, kPortableKernels)) return std::printf("%zu differs\n", n);
        }
    }
    std::printf("%s agrees\n", KERNELS.name);
}
