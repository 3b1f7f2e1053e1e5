#include "scalar.hpp"

#include <algorithm>

#include "pass.hpp"
#include "sharing.hpp"

namespace fewbits {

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
    const Circuit circuit = with_shared_sums(rows, sources.size());
    std::vector<Ciphertext> results;
    for (Size r = 0; r < rows.count(); ++r) results.emplace_back(ring, level);
    ring->for_each(2 * level, [&](Size limb) {
        const Size poly = limb / level, i = limb % level;
        const Prime& prime = ring->extended(i, level);
        Limbs partial_sums = ring->limbs(circuit.partial_sums, 1);
        const auto written = [&](Size operand) {
            const Size r = operand - sources.size();
            return r < rows.count() ? results[r].limbs.at(poly, i) : partial_sums.at(r - rows.count(), 0);
        };
        const auto read = [&](Size operand) -> const double* {
            return operand < sources.size() ? sources[operand]->limbs.at(poly, i) : written(operand);
        };
        Pass pass(*ring);
        for (Size operand = 0; operand < sources.size() + rows.count(); ++operand) pass.expect(read(operand));
        std::vector<Scaled> terms;
        for (const Circuit::Line& line : circuit.lines) {
            terms.clear();
            for (const auto& [operand, weight] : line.terms)
                terms.push_back({read(operand), prime.centred_signed(weight)});
            pass.scalar_sum(written(line.target), prime, terms);
        }
        pass.run();
    });
    for (Size r = 0; r < rows.count(); ++r) encoder.add_constant(results[r], rows.biases[r]);
    return results;
}

}  // namespace fewbits
