// Storage for limbs, and `require`, with which every entry point checks its arguments.
#pragma once

#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/kernels.hpp"

namespace fewbits {

inline void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

// Memory that is aligned and not initialised.
class Buffer {
  public:
    static constexpr Size kLine = 64;

    Buffer() = default;
    explicit Buffer(Size bytes, Size alignment = kLine)
        : data_(::operator new(bytes, std::align_val_t{alignment}), Free{std::align_val_t{alignment}}) {}

    template <typename Element>
    Element* as() const {
        return static_cast<Element*>(data_.get());
    }

  private:
    struct Free {
        std::align_val_t alignment;
        void operator()(void* data) const { ::operator delete(data, alignment); }
    };

    std::unique_ptr<void, Free> data_;
};

// Memory for limbs of one size, on huge pages where the system has them. The limb that came back last goes out first,
// as it is still in the cache. The memory is freed only when the pool ends, so a warm server takes no page faults.
class LimbPool {
  public:
    explicit LimbPool(Size limb_bytes) : limb_bytes_(limb_bytes) {}

    void take(std::span<void*> limbs);
    void give_back(std::span<void* const> limbs) noexcept;

  private:
    void grow();

    Size limb_bytes_;
    std::vector<Buffer> slabs_;
    std::vector<void*> free_;
};

// `polys` polynomials with a limb for each of `primes` primes, not initialised. The pool must outlive them.
template <typename Element>
class LimbMatrix {
  public:
    LimbMatrix() = default;
    LimbMatrix(LimbPool& pool, Size polys, Size primes) : pool_(&pool), primes_(primes), limbs_(polys * primes) {
        pool.take(limbs_);
    }
    LimbMatrix(LimbMatrix&& other) noexcept { *this = std::move(other); }
    LimbMatrix& operator=(LimbMatrix&& other) noexcept {
        std::swap(pool_, other.pool_);
        std::swap(primes_, other.primes_);
        std::swap(limbs_, other.limbs_);
        return *this;
    }
    ~LimbMatrix() {
        if (pool_) pool_->give_back(limbs_);
    }

    bool empty() const { return !pool_; }
    Element* at(Size poly, Size prime) { return static_cast<Element*>(limbs_[poly * primes_ + prime]); }
    const Element* at(Size poly, Size prime) const { return static_cast<Element*>(limbs_[poly * primes_ + prime]); }

    // Gives back all polynomials but the first.
    void keep_first() {
        pool_->give_back(std::span(limbs_).subspan(primes_));
        limbs_.resize(primes_);
    }

    // The limbs of one polynomial from prime `begin` up to `end`.
    std::vector<Element*> range(Size poly, Size begin, Size end) {
        std::vector<Element*> limbs;
        while (begin < end) limbs.push_back(at(poly, begin++));
        return limbs;
    }

  private:
    LimbPool* pool_ = nullptr;
    Size primes_ = 0;
    std::vector<void*> limbs_;
};

using Limbs = LimbMatrix<double>;
using PackedLimbs = LimbMatrix<Packed>;

// Stores `count` centred residues in 6 bytes each. `count` is a multiple of 4.
void pack(Packed* out, const double* in, Size count);

}  // namespace fewbits
