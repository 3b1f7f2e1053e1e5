#include "rotations.hpp"

#include <array>

namespace fewbits {

void check_rotations(const Ring& ring, Size level, std::span<const Rotated> rotations) {
    ring.check_level(level);
    for (const auto& [source, key] : rotations) {
        check_sources(ring, level, std::array{source});
        if (!key) continue;
        key->check(ring, level);
        require(key->galois() != 1, "a rotation needs a Galois key, not the relinearisation key");
    }
}

HoistedLimb::HoistedLimb(const Ring& ring, Size level, Size index, std::span<const Rotated> babies)
    : ring_(ring), level_(level), index_(index), babies_(babies), next_with_key_(babies.size()) {
    std::vector<Size> with_key;
    for (const auto& [ciphertext, key] : babies) {
        if (sources_.empty() || sources_.back().ciphertext != ciphertext) sources_.push_back({ciphertext});
        (key ? sources_.back().rotated : sources_.back().unrotated) = true;
        if (key) with_key.push_back(source_of_.size());
        source_of_.push_back(sources_.size() - 1);
    }
    for (Size k = 0; k < with_key.size(); ++k) next_with_key_[with_key[k]] = with_key[(k + 1) % with_key.size()];
    ring.for_each(sources_.size(), [&](Size s) { transform(sources_[s]); });
}

void HoistedLimb::transform(Source& source) const {
    const Limbs& polys = source.ciphertext->limbs;
    if (source.rotated) source.digits = decompose(ring_, level_, index_, polys, 1);
    if (index_ == level_) return;
    const Prime& prime = ring_.extended(index_, level_);
    const Size rows = source.unrotated ? 2 : 1;
    source.lifted = ring_.limbs(rows, 1);
    ring_.for_each(rows, [&](Size row) {
        double* lifted = source.lifted.at(row, 0);
        prime.sum(lifted, {{polys.at(row, index_), prime.centred(ring_.special().value())}});
        prime.forward(lifted, lifted);
    });
}

SwitchKey::Operand HoistedLimb::operand(Size baby) const {
    const Source& source = sources_[source_of_[baby]];
    return {level_, index_, source.digits, source.lifted.empty() ? nullptr : source.lifted.at(0, 0)};
}

void HoistedLimb::write(Size baby, double* out0, double* out1) const {
    babies_[baby].second->multiply(out0, out1, operand(baby));
}

std::pair<const double*, const double*> HoistedLimb::tile(Size baby, Size begin, double* room0, double* room1) const {
    if (!babies_[baby].second) {
        const Limbs& lifted = sources_[source_of_[baby]].lifted;
        return {lifted.at(0, 0) + begin, lifted.at(1, 0) + begin};
    }
    const Size next = next_with_key_[baby], next_begin = next > baby ? begin : (begin + ring_.tile()) % ring_.n();
    babies_[baby].second->multiply(room0, room1, operand(baby), begin, *babies_[next].second, next_begin);
    return {room0, room1};
}

}  // namespace fewbits
