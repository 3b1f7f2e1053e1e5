#include "sharing.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

namespace fewbits {
namespace {

constexpr Size kMaxGroup = 4;    // rows that are taken together
constexpr Size kTrialRows = 12;  // on which the group sizes are compared
constexpr Size kLineCost = 3;    // for reducing and storing a sum, in terms

using Pattern = std::array<std::int64_t, kMaxGroup>;
using Terms = decltype(Circuit::Line::terms);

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

void add_group(Circuit& circuit, const ScalarRows& rows, Size sources, Size first, Size last) {
    std::array<Terms, kMaxGroup> results;
    Size partial_sums = 0;
    for (auto& [pattern, terms] : by_pattern(rows, first, last)) {
        const Size readers = kMaxGroup - static_cast<Size>(std::ranges::count(pattern, 0));
        if (terms.size() * readers > terms.size() + readers + kLineCost) {
            const Size target = sources + rows.count() + partial_sums++;
            circuit.lines.push_back({target, std::exchange(terms, {{target, 1}})});
        }
        for (Size r = 0; r < last - first; ++r) {
            if (!pattern[r]) continue;
            for (const auto& [operand, sign] : terms) results[r].emplace_back(operand, sign * pattern[r]);
        }
    }
    for (Size r = first; r < last; ++r) circuit.lines.push_back({sources + r, std::move(results[r - first])});
    circuit.partial_sums = std::max(circuit.partial_sums, partial_sums);
}

// The first `count` rows, in groups of `group`.
Circuit grouped(const ScalarRows& rows, Size sources, Size count, Size group) {
    Circuit circuit;
    for (Size r = 0; r < count; r += group) {
        if (group > 1) {
            add_group(circuit, rows, sources, r, std::min(r + group, count));
            continue;
        }
        Terms& terms = circuit.lines.emplace_back(Circuit::Line{sources + r, {}}).terms;
        for (Size k = rows.begin(r); k < rows.end(r); ++k) terms.emplace_back(rows.column(k), rows.weights[k]);
    }
    return circuit;
}

Size cost(const Circuit& circuit) {
    Size total = 0;
    for (const Circuit::Line& line : circuit.lines) total += line.terms.size() + kLineCost;
    return total;
}

}  // namespace

Circuit with_shared_sums(const ScalarRows& rows, Size sources) {
    const auto is_small = [](std::int64_t weight) { return -kSmallFactor <= weight && weight <= kSmallFactor; };
    const Size largest = std::ranges::all_of(rows.weights, is_small) ? kMaxGroup : 1;
    Size best = 1, least = SIZE_MAX;
    for (Size group = 1; group <= largest; ++group) {
        const Size trial = cost(grouped(rows, sources, std::min(rows.count(), kTrialRows), group));
        if (trial < least) best = group, least = trial;
    }
    return grouped(rows, sources, rows.count(), best);
}

}  // namespace fewbits
