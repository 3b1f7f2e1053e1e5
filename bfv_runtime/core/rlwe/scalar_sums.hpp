// Sums of ciphertexts times whole numbers.
#pragma once

#include "rlwe/ciphertext.hpp"

namespace fewbits {

// Row r is the sum of source columns[k] times weights[k], for k from starts[r] up to starts[r + 1].
// The arrays are copies, so that no other thread can change an index once it is checked.
struct ScalarRows {
    std::vector<std::int64_t> starts, columns, weights;

    Size count() const { return starts.size() - 1; }
    Size begin(Size row) const { return static_cast<Size>(starts[row]); }
    Size end(Size row) const { return begin(row + 1); }
    Size column(Size k) const { return static_cast<Size>(columns[k]); }

    // Throws unless the rows are well formed, and name no more than `sources` columns.
    void check(Size sources) const;
};

// Returns one ciphertext for each row, after checking all that it is handed. Rows that share sources read them from
// memory once, and share partial sums.
std::vector<Ciphertext> scalar_sums(const RingPointer& ring, Size level, const Ciphertexts& sources,
                                    const ScalarRows& rows);

}  // namespace fewbits
