// Storage for limbs, and the check that every entry point uses.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels.hpp"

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

// Blocks of one size, on huge pages where the system has them. The block that came back last goes out first, as it is
// still in the cache. The system gets the memory back only when the pool ends, so a warm server takes no page faults.
class Pool {
  public:
    explicit Pool(Size block_bytes) : block_bytes_(block_bytes) {}

    void take(std::span<void*> blocks);
    void give_back(std::span<void* const> blocks) noexcept;

  private:
    void grow();

    Size block_bytes_, blocks_ = 0;
    std::vector<Buffer> slabs_;
    std::vector<void*> free_;
};

// rows x columns blocks of a pool, not initialised. The pool must outlive them.
template <typename Element>
class Grid {
  public:
    Grid() = default;
    Grid(Pool& pool, Size rows, Size columns) : pool_(&pool), columns_(columns), blocks_(rows * columns) {
        pool.take(blocks_);
    }
    Grid(Grid&& other) noexcept { swap(other); }
    Grid& operator=(Grid other) noexcept { return swap(other); }
    ~Grid() {
        if (pool_) pool_->give_back(blocks_);
    }

    bool empty() const { return !pool_; }
    Element* at(Size row, Size column) { return static_cast<Element*>(blocks_[row * columns_ + column]); }
    const Element* at(Size row, Size column) const { return static_cast<Element*>(blocks_[row * columns_ + column]); }

  private:
    Grid& swap(Grid& other) noexcept {
        std::swap(pool_, other.pool_);
        std::swap(columns_, other.columns_);
        std::swap(blocks_, other.blocks_);
        return *this;
    }

    Pool* pool_ = nullptr;
    Size columns_ = 0;
    std::vector<void*> blocks_;
};

using Limbs = Grid<double>;
using PackedLimbs = Grid<Packed>;

// In: centred.
void pack(Packed* out, const double* in, Size count);

}  // namespace fewbits
