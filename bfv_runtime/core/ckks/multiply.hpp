// Products of ciphertexts. A whole sum of them is relinearised once, and rescaled in the same ModDown.
#pragma once

#include "ckks/hybrid.hpp"
#include "ckks/plaintexts.hpp"

namespace fewbits::ckks {

using Pairs = std::vector<std::pair<const Ciphertext*, const Ciphertext*>>;

// The sum of each pair's product, of `terms` and of a constant polynomial, divided by the last prime of `level`.
Ciphertext multiply(const ChainPointer& ring, Size level, const Pairs& pairs, const Multiples& terms, double constant,
                    const SwitchKey& key);

// The inner sums of a series, each divided by the last two primes of `level`. With the plaintexts as c[h][j][k]:
//   result[h] = sum over j of middle[j] * (sum over k of c[h][j][k] * low[k]).
// The sums over k are made and used in the cache.
std::vector<Ciphertext> series(const ChainPointer& ring, Size level, const Ciphertexts& low, const Ciphertexts& middle,
                               const Plaintexts& plaintexts, const SwitchKey& key);

}  // namespace fewbits::ckks
