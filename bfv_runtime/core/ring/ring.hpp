// The polynomials modulo X^n + 1 and a list of primes, with the memory and the threads for work on them.
#pragma once

#include "ring/prime.hpp"
#include "ring/thread_pool.hpp"

namespace fewbits {

inline constexpr Size kMaxChunk = 256;

class Ring {
  public:
    // `q` is not empty. `cores` is that of ThreadPool.
    Ring(Size n, const std::vector<Word>& q, const Kernels& kernels, Size cores)
        : pool_(n * sizeof(double)), packed_pool_(n * sizeof(Packed)), threads_(new ThreadPool(cores)) {
        for (const Word value : q) {
            require(std::ranges::count(q, value) == 1, "the primes of q must differ");
            auto& reciprocals = reciprocals_.emplace_back();
            for (const Prime& earlier : primes_) reciprocals.push_back(earlier.centred(earlier.invert(value)));
            primes_.emplace_back(value, n, kernels);
        }
    }
    Ring(const Ring&) = delete;  // what belongs to a ring knows it by its address

    Size n() const { return primes_[0].n(); }
    const Kernels& kernels() const { return primes_[0].kernels(); }
    std::span<const Prime> primes() const { return primes_; }

    // 1 / q[divisor] modulo q[index], centred, for index < divisor.
    double reciprocal(Size divisor, Size index) const { return reciprocals_[divisor][index]; }

    // Limbs must not outlive their ring.
    Limbs limbs(Size polys, Size primes) const { return {pool_, polys, primes}; }
    PackedLimbs packed_limbs(Size polys, Size primes) const { return {packed_pool_, polys, primes}; }

    // A chunk is the residues of a limb that are worked on at a time, where many limbs must stay in the cache.
    Size chunk() const { return std::min(n(), kMaxChunk); }

    ThreadPool& threads() const { return *threads_; }
    void for_each(Size count, const auto& body) const { threads_->for_each(count, body); }

    // Runs body(begin, end) on ranges of whole chunks that make up a limb.
    void for_each_range(const auto& body) const {
        const Size length = std::max(chunk(), n() / kRanges);
        for_each(n() / length, [&](Size k) { body(k * length, (k + 1) * length); });
    }

  private:
    static constexpr Size kRanges = 8;

    std::vector<Prime> primes_;
    std::vector<std::vector<double>> reciprocals_;
    mutable LimbPool pool_, packed_pool_;
    std::unique_ptr<ThreadPool, ThreadPool::Deleter> threads_;
};

}  // namespace fewbits
