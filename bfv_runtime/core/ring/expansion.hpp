// Uniform residues from a seed, as schemes/seeds.py defines them. Four limbs at a time take a third of the time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>

#include "ring/prime.hpp"

namespace fewbits {

// Writes n residues below each of `primes`, from SHAKE128 of its message. `out` has one row for each.
inline void expand(const Kernels& kernels, std::span<const std::string_view> messages, std::span<const Word> primes,
                   Word* out, Size n) {
    constexpr Size kRate = 168, kLanes = kRate / sizeof(Lane);
    require(messages.size() == primes.size(), "each prime needs a message");
    for (Size first = 0; first < primes.size(); first += kSponges) {
        const Size count = std::min(kSponges, primes.size() - first);
        Sponges sponges = {};
        for (Size k = 0; k < count; ++k) {
            const std::string_view message = messages[first + k];
            require(message.size() < kRate && primes[first + k] > 1, "a message is too long, or a prime too small");
            for (Size i = 0; i <= message.size(); ++i) {
                sponges[i / 8][k] |= Lane{i < message.size() ? static_cast<unsigned char>(message[i]) : 0x1Fu}
                                     << i % 8 * 8;
            }
            sponges[kLanes - 1][k] |= Lane{1} << 63;
        }
        unsigned char bytes[kSponges][kRate + 2 * sizeof(Word)] = {};
        Size held[kSponges] = {}, written[kSponges] = {};
        while (*std::min_element(written, written + count) < n) {
            kernels.keccak(sponges);
            for (Size k = 0; k < count; ++k) {
                const Word prime = primes[first + k], mask = ~Word{0} >> std::countl_zero(prime);
                const Size width = (std::bit_width(prime) + 7) / 8, end = held[k] + kRate;
                for (Size i = 0; i < kLanes; ++i)
                    std::memcpy(bytes[k] + held[k] + i * sizeof(Lane), &sponges[i][k], sizeof(Lane));
                Size at = 0, done = written[k];
                for (Word word, *const row = out + (first + k) * n; at + width <= end; at += width) {
                    std::memcpy(&word, bytes[k] + at, sizeof word);
                    if ((word & mask) < prime && done < n) row[done++] = word & mask;
                }
                std::memmove(bytes[k], bytes[k] + at, sizeof(Word));
                held[k] = end - at, written[k] = done;
            }
        }
    }
}

}  // namespace fewbits
