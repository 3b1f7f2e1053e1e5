// Storage for limbs, and the check that every entry point uses.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <stdexcept>

namespace fewbits {

using Size = std::size_t;

inline void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

// rows x columns limbs of n residues each, aligned and not initialised.
class Limbs {
  public:
    Limbs() = default;
    Limbs(Size rows, Size columns, Size n)
        : columns_(columns),
          stride_(n + kSkew),
          data_(static_cast<double*>(::operator new(rows * columns * stride_ * sizeof(double), kAlignment))) {}

    bool empty() const { return !data_; }
    double* at(Size row, Size column) { return data_.get() + (row * columns_ + column) * stride_; }
    const double* at(Size row, Size column) const { return data_.get() + (row * columns_ + column) * stride_; }

  private:
    // Limbs whose distance is a power of two would all compete for the same cache sets.
    static constexpr Size kSkew = 72;
    static constexpr std::align_val_t kAlignment{64};

    struct Free {
        void operator()(double* data) const { ::operator delete(data, kAlignment); }
    };

    Size columns_ = 0, stride_ = 0;
    std::unique_ptr<double, Free> data_;
};

}  // namespace fewbits
