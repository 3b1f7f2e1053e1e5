// The permutation of SHAKE (FIPS 202), on kSponges states side by side.
#pragma once

#include "kernels/kernels.hpp"

namespace fewbits {
namespace {

// The standard defines its constants by these two recurrences.
struct KeccakTables {
    Lane rounds[24] = {};
    unsigned shifts[25] = {};

    constexpr KeccakTables() {
        for (unsigned bit = 0, state = 1; bit < 24 * 7; ++bit, state = (state << 1 ^ (state >> 7) * 0x71) & 0xFF) {
            rounds[bit / 7] |= Lane{state & 1} << ((1 << bit % 7) - 1);
        }
        for (unsigned t = 0, x = 1, y = 0; t < 24; ++t) {
            shifts[x + 5 * y] = (t + 1) * (t + 2) / 2 % 64;
            const unsigned next = (2 * x + 3 * y) % 5;
            x = y, y = next;
        }
    }
};

void keccak(Sponges& sponges) {
    typedef Lane Lanes __attribute__((vector_size(sizeof(Lane) * kSponges), aligned(sizeof(Lane)), may_alias));
    static constexpr KeccakTables kTables;
    Lanes other[25];
    Lanes *from = reinterpret_cast<Lanes*>(sponges), *to = other;
    for (const Lane round : kTables.rounds) {
        Lanes parities[5], columns[5];
#pragma GCC unroll 5
        for (Size x = 0; x < 5; ++x) parities[x] = from[x] ^ from[x + 5] ^ from[x + 10] ^ from[x + 15] ^ from[x + 20];
#pragma GCC unroll 5
        for (Size x = 0; x < 5; ++x) {
            columns[x] = parities[(x + 4) % 5] ^ (parities[(x + 1) % 5] << 1 | parities[(x + 1) % 5] >> 63);
        }
#pragma GCC unroll 5
        for (Size y = 0; y < 5; ++y) {
            Lanes row[5];
#pragma GCC unroll 5
            for (Size x = 0; x < 5; ++x) {
                const Size column = (x + 3 * y) % 5, shift = kTables.shifts[column + 5 * x];
                const Lanes lanes = from[column + 5 * x] ^ columns[column];
                row[x] = lanes << shift | lanes >> (64 - shift) % 64;
            }
#pragma GCC unroll 5
            for (Size x = 0; x < 5; ++x) to[x + 5 * y] = row[x] ^ (~row[(x + 1) % 5] & row[(x + 2) % 5]);
        }
        to[0] ^= round;
        Lanes* const done = to;
        to = from, from = done;
    }
}

}  // namespace
}  // namespace fewbits
