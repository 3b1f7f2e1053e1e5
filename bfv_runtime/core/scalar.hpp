// Sums of ciphertexts times whole numbers. Each function checks all that it is handed.
#pragma once

#include "encoder.hpp"

namespace fewbits {

// Row r is biases[r] plus the sum of source columns[k] times weights[k], for k from starts[r] up to starts[r + 1].
struct ScalarRows {
    std::span<const std::int64_t> starts, columns, weights, biases;

    Size count() const { return biases.size(); }
    Size begin(Size row) const { return static_cast<Size>(starts[row]); }
    Size end(Size row) const { return begin(row + 1); }
    Size column(Size k) const { return static_cast<Size>(columns[k]); }

    // Throws unless the rows are well formed, and name no more than `sources` columns.
    void check(Size sources) const;
};

// One ciphertext for each row. Rows that share sources read them from memory once, and share partial sums.
std::vector<Ciphertext> combine(const Encoder& encoder, Size level, Ciphertexts sources, const ScalarRows& rows);

}  // namespace fewbits
