// Partial sums that the rows of a scalar layer have in common.
//
// A few rows are taken together. Sources whose weights in those rows are the same, but for one sign, are added up once:
//
//   x = a + b - c + d + e        s = a + b - c + d        x = s + e
//   y = a + b - c + d - e                                 y = s - e
//
// Ternary weights have few such patterns, so this saves about half of the additions of a convolution.
#pragma once

#include "scalar.hpp"

namespace fewbits {

// Operands are numbered through: the sources, then the rows' results, then the partial sums.
struct Circuit {
    struct Line {
        Size target;
        std::vector<std::pair<Size, std::int64_t>> terms;  // an operand and its weight
    };

    std::vector<Line> lines;  // in the order in which they must run, since partial sums are written over
    Size partial_sums = 0;
};

// For rows that have been checked. Biases are left out.
Circuit with_shared_sums(const ScalarRows& rows, Size sources);

}  // namespace fewbits
