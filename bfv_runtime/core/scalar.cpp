#include "scalar.hpp"

#include <algorithm>
#include <bit>

namespace fewbits {
namespace {

// Residues of all sources together that every row works through before the next ones: they fit the L2 cache.
constexpr Size kCached = Size{1} << 15;

}  // namespace

void ScalarRows::check(Size sources) const {
    require(starts.size() == biases.size() + 1 && columns.size() == weights.size(), "the arrays differ in length");
    require(starts.front() == 0 && std::ranges::is_sorted(starts) && begin(count()) == columns.size(),
            "the rows must take all terms, in order");
    for (Size k = 0; k < columns.size(); ++k) require(column(k) < sources, "a term names a source that is not there");
}

std::vector<Ciphertext> combine(const Encoder& encoder, Size level, Ciphertexts sources, const ScalarRows& rows) {
    const RingPointer& ring = encoder.ring();
    check_sources(*ring, level, sources);
    rows.check(sources.size());
    const Size n = ring->n(), tile = std::clamp<Size>(std::bit_floor(kCached / (sources.size() + 1)), 64, n);
    std::vector<Ciphertext> results;
    for (Size r = 0; r < rows.count(); ++r) results.emplace_back(ring, level);
    std::vector<Scaled> terms(rows.weights.size());
    for (Size i = 0; i < level; ++i) {
        const Prime& prime = ring->extended(i, level);
        for (Size k = 0; k < terms.size(); ++k) terms[k].factor = prime.centred_signed(rows.weights[k]);
        for (Size poly = 0; poly < 2; ++poly) {
            for (Size k = 0; k < terms.size(); ++k) terms[k].limb = sources[rows.column(k)]->limbs.at(poly, i);
            for (Size begin = 0; begin < n; begin += tile) {
                for (Size r = 0; r < rows.count(); ++r) {
                    const auto row = std::span(terms).subspan(rows.begin(r), rows.end(r) - rows.begin(r));
                    prime.scalar_sum(results[r].limbs.at(poly, i), row, begin, begin + tile);
                }
            }
        }
    }
    for (Size r = 0; r < rows.count(); ++r) encoder.add_constant(results[r], rows.biases[r]);
    return results;
}

}  // namespace fewbits
