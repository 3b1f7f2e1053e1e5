// The rows of a scalar layer share the partial sums that they have in common.
//
// A few rows are taken together. Sources whose weights in those rows are the same, but for one sign, are added up once:
//
//   x = a + b - c + d + e        s = a + b - c + d        x = s + e
//   y = a + b - c + d - e                                 y = s - e
//
// Ternary weights have few such patterns, so this saves about half of the additions of a convolution.
#include "rlwe/scalar_sums.hpp"

#include <map>
#include <utility>

#include "ring/fused_sums.hpp"

namespace fewbits {
namespace {

constexpr Size kMaxGroup = 4;    // rows that are taken together
constexpr Size kTrialRows = 12;  // on which the group sizes are compared
constexpr Size kLineCost = 3;    // for reducing and storing a sum, in terms

using Pattern = std::array<std::int64_t, kMaxGroup>;
using Terms = std::vector<std::pair<Size, std::int64_t>>;  // operands and their weights

// Sums, one on each line. Their operands are numbered: the sources, the rows' results, then the partial sums.
struct SumSequence {
    struct Line {
        Size target;
        Terms terms;
    };

    std::vector<Line> lines;  // in the order in which they must run, since partial sums are written over
    Size partial_sums = 0;
};

// The sources of rows [first, last), each with its sign, by their weights in those rows.
std::map<Pattern, Terms> by_pattern(const ScalarRows& rows, Size first, Size last) {
    std::map<Size, Pattern> columns;
    for (Size r = first; r < last; ++r) {
        for (Size k = rows.begin(r); k < rows.end(r); ++k) columns[rows.column(k)][r - first] += rows.weights[k];
    }
    std::map<Pattern, Terms> found;
    for (auto& [column, pattern] : columns) {
        const std::int64_t sign = pattern < Pattern{} ? -1 : 1;
        for (std::int64_t& weight : pattern) weight *= sign;
        found[pattern].emplace_back(column, sign);
    }
    return found;
}

void add_group(SumSequence& sequence, const ScalarRows& rows, Size sources, Size first, Size last) {
    std::array<Terms, kMaxGroup> results;
    Size partial_sums = 0;
    for (auto& [pattern, terms] : by_pattern(rows, first, last)) {
        const Size readers = kMaxGroup - static_cast<Size>(std::ranges::count(pattern, 0));
        if (terms.size() * readers > terms.size() + readers + kLineCost) {
            const Size target = sources + rows.count() + partial_sums++;
            sequence.lines.push_back({target, std::exchange(terms, {{target, 1}})});
        }
        for (Size r = 0; r < last - first; ++r) {
            if (!pattern[r]) continue;
            for (const auto& [operand, sign] : terms) results[r].emplace_back(operand, sign * pattern[r]);
        }
    }
    for (Size r = first; r < last; ++r) sequence.lines.push_back({sources + r, std::move(results[r - first])});
    sequence.partial_sums = std::max(sequence.partial_sums, partial_sums);
}

// The sums for the first `count` rows, which are taken in groups of `group`.
SumSequence grouped(const ScalarRows& rows, Size sources, Size count, Size group) {
    SumSequence sequence;
    for (Size r = 0; r < count; r += group) {
        if (group > 1) {
            add_group(sequence, rows, sources, r, std::min(r + group, count));
            continue;
        }
        Terms& terms = sequence.lines.emplace_back(SumSequence::Line{sources + r, {}}).terms;
        for (Size k = rows.begin(r); k < rows.end(r); ++k) terms.emplace_back(rows.column(k), rows.weights[k]);
    }
    return sequence;
}

Size cost(const SumSequence& sequence) {
    Size total = 0;
    for (const SumSequence::Line& line : sequence.lines) total += line.terms.size() + kLineCost;
    return total;
}

// The sums that compute `rows`, which must have been checked.
SumSequence with_shared_sums(const ScalarRows& rows, Size sources) {
    const auto is_small = [](std::int64_t weight) { return -kSmallFactor <= weight && weight <= kSmallFactor; };
    const Size largest = std::ranges::all_of(rows.weights, is_small) ? kMaxGroup : 1;
    Size best = 1, least = SIZE_MAX;
    for (Size group = 1; group <= largest; ++group) {
        const Size trial = cost(grouped(rows, sources, std::min(rows.count(), kTrialRows), group));
        if (trial < least) best = group, least = trial;
    }
    return grouped(rows, sources, rows.count(), best);
}

}  // namespace

void ScalarRows::check(Size sources) const {
    require(!starts.empty() && columns.size() == weights.size(), "the arrays differ in length");
    require(starts.front() == 0 && std::ranges::is_sorted(starts) && begin(count()) == columns.size(),
            "the rows must take all terms, in order");
    for (Size k = 0; k < columns.size(); ++k) require(column(k) < sources, "a term names a source that is not there");
}

std::vector<Ciphertext> scalar_sums(const RingPointer& ring, Size level, const Ciphertexts& sources,
                                    const ScalarRows& rows) {
    check_sources(*ring, level, sources);
    rows.check(sources.size());
    const SumSequence sequence = with_shared_sums(rows, sources.size());
    std::vector<Ciphertext> results;
    for (Size r = 0; r < rows.count(); ++r) results.emplace_back(ring, level);
    ring->for_each(2 * level, [&](Size limb) {
        const Size poly = limb / level, i = limb % level;
        const Prime& prime = ring->primes()[i];
        Limbs partial_sums = ring->limbs(sequence.partial_sums, 1);
        const auto written = [&](Size operand) {
            const Size r = operand - sources.size();
            return r < rows.count() ? results[r].limbs.at(poly, i) : partial_sums.at(r - rows.count(), 0);
        };
        const auto read = [&](Size operand) -> const double* {
            return operand < sources.size() ? sources[operand]->limbs.at(poly, i) : written(operand);
        };
        FusedSums fused(*ring);
        for (Size operand = 0; operand < sources.size() + rows.count(); ++operand) fused.expect(read(operand));
        std::vector<Scaled> terms;
        for (const SumSequence::Line& line : sequence.lines) {
            terms.clear();
            for (const auto& [operand, weight] : line.terms)
                terms.push_back({read(operand), prime.centred_signed(weight)});
            fused.scalar_sum(written(line.target), prime, terms);
        }
        fused.run();
    });
    return results;
}

}  // namespace fewbits
