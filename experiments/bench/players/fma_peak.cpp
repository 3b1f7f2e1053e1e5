// The most fused multiply-adds that one core retires: chains that never wait for each other or for memory.
// LANES, the doubles in a vector, is defined on the command line.
using Vector = double __attribute__((vector_size(8 * LANES)));

constexpr int kChains = 12;  // two units with a latency of four or five cycles need ten

// Returns how many it did, with each lane counted.
extern "C" long fused_multiply_adds(long repeats, double factor) {
    Vector sums[kChains];
    for (int i = 0; i < kChains; ++i) sums[i] = Vector{} + factor * i;
    for (long r = 0; r < repeats; ++r) {
#pragma GCC unroll 12
        for (Vector& sum : sums) sum = sum * factor + factor;
    }
    Vector total = {};
    for (const Vector& sum : sums) total += sum;
    volatile Vector used = total;
    (void)used;
    return repeats * kChains * LANES;
}
