#include "ring.hpp"

#include <algorithm>
#include <cmath>

namespace fewbits {

Ring::Ring(Size n, const std::vector<Word>& q, const Kernels& kernels, Size cores)
    : pool_(n * sizeof(double)), packed_pool_(n * sizeof(Packed)), team_(new Team(cores)) {
    require(q.size() >= 2 && q.size() <= kMaxPrimes, "q must have 1 to 63 data primes and the special one");
    double bits = 0;
    for (const Word value : q) {
        require(std::ranges::count(q, value) == 1, "the primes of q must differ");
        auto& row = reciprocals_.emplace_back();
        for (const Prime& earlier : primes_) row.push_back(earlier.centred(earlier.invert(value)));
        primes_.emplace_back(value, n, kernels);
        bits += std::log2(static_cast<double>(value));
    }
    // Enough for a sum of squares at the top level with the largest plaintext modulus: see tensor.hpp.
    bits += kMaxPrimeBits + kMaxGainBits + std::log2(static_cast<double>(n)) + 2;
    for (Word value = (Word{1} << kMaxPrimeBits) - 2 * n + 1; bits > 0; value -= 2 * n) {
        if (!is_prime(value) || std::ranges::count(q, value)) continue;
        auxiliary_.emplace_back(value, n, kernels);
        bits -= std::log2(static_cast<double>(value));
    }
}

std::span<const Prime> Ring::auxiliary_primes(double bits) const {
    Size count = 0;
    while (bits >= 0) bits -= std::log2(static_cast<double>(auxiliary_.at(count++).value()));
    return std::span(auxiliary_).first(count);
}

void check_sources(const Ring& ring, Size level, Ciphertexts sources) {
    ring.check_level(level);
    for (const Ciphertext* source : sources) {
        require(source && source->ring.get() == &ring, "a ciphertext is missing, or belongs to another ring");
        require(source->level == level, "a ciphertext is at another level than the operation");
    }
}

}  // namespace fewbits
