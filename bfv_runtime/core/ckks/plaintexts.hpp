// Plaintexts whose slots repeat are polynomials in a power of X, with few coefficients and few distinct residues in
// NTT form. So they are small to hold, and so quick to transform that most are transformed anew for each use.
#pragma once

#include <bit>

#include "ckks/ciphertext.hpp"

namespace fewbits::ckks {

class PlaintextLimb;

// `count` polynomials in X^(n / m), each of them `factor` times m whole coefficients of size 2^47 at most.
class Plaintexts {
  public:
    // The limbs of the first `kept` primes are worked out now, and kept.
    Plaintexts(ChainPointer ring, Size count, Size m, const double* coefficients, double factor, Size kept);

    Size count() const { return count_; }
    void check(const Chain& ring, Size count) const;

    // All plaintexts modulo `prime`, which is one of the ring's.
    std::shared_ptr<const PlaintextLimb> limb(const Prime& prime) const;

    // Writes the n residues of one plaintext.
    void write(double* out, Size index, const Prime& prime) const;

  private:
    friend class PlaintextLimb;

    // Writes one residue for each of the m runs.
    void write_runs(double* out, Size index, const Prime& prime) const;

    ChainPointer ring_;
    Size count_, m_;
    std::vector<double> coefficients_;
    double factor_;
    std::vector<std::shared_ptr<const PlaintextLimb>> kept_;
};

// The NTT form of a set of plaintexts modulo one prime: by runs where those are long, and otherwise packed in full.
class PlaintextLimb {
  public:
    PlaintextLimb(const Plaintexts& plaintexts, const Prime& prime);

    bool has_runs() const { return !runs_.empty(); }
    Size run() const { return run_; }

    // Where there are runs: that residue of each plaintext.
    const double* at(Size residue) const {
        const Size run = residue / run_, held = runs_in_a_limb();
        return runs_.at(run / held, 0) + run % held * count_;
    }

    // How many residues are best multiplied at a time, so that those of `pairs` pairs of limbs stay in the L1 cache.
    Size window(Size pairs) const {
        return runs_.empty() ? ring_.chunk() : std::clamp(std::bit_floor(kCached / (pairs + 1)), kLeastRun, kWindow);
    }

    // For each i of a window from `begin` up to `end`, out[i] = the sum of pairs[t][i] times residue origin + i of
    // plaintext first + t. `origin` is the start of a chunk.
    void multiply(double* out0, double* out1, std::span<const LimbPair> pairs, Size first, Size origin, Size begin,
                  Size end, std::vector<DiagonalProduct>& room) const;

  private:
    static constexpr Size kWindow = 64, kCached = 1200;

    // The factors of all plaintexts for one run lie side by side, and each limb of `runs_` holds those of several runs.
    Size runs_in_a_limb() const { return ring_.n() / count_; }

    const Ring& ring_;
    const Prime& prime_;
    Size count_, run_;
    Limbs runs_;
    PackedLimbs packed_;
};

// Chunks of `count` pairs of limbs, spaced so that a window of each can lie in the L1 cache.
class ChunkPairs {
  public:
    explicit ChunkPairs(Size count) : room_(2 * count * kPitch * sizeof(double)) {
        std::fill_n(room_.as<double>(), 2 * count * kPitch, 0);
    }

    double* at(Size index, Size poly) const { return room_.as<double>() + (2 * index + poly) * kPitch; }
    LimbPair operator[](Size index) const { return {at(index, 0), at(index, 1)}; }

  private:
    static constexpr Size kPitch = kMaxChunk + 16;

    Buffer room_;
};

}  // namespace fewbits::ckks
