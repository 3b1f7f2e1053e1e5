#include "ckks/plaintexts.hpp"

namespace fewbits::ckks {
namespace {

constexpr Size kLineResidues = Buffer::kLine / sizeof(double);

}  // namespace

Plaintexts::Plaintexts(ChainPointer ring, Size count, Size m, const double* coefficients, double factor, Size kept)
    : ring_(std::move(ring)),
      count_(count),
      m_(m),
      coefficients_(coefficients, coefficients + count * m),
      factor_(factor) {
    require(std::has_single_bit(m) && m >= 128 && m <= ring_->n(), "a plaintext has 128 to n coefficients");
    require(kept <= ring_->primes().size(), "the level is out of range");
    const auto is_fit = [](double x) { return std::abs(x) <= 0x1p47 && (x + kRounder) - kRounder == x; };
    require(std::ranges::all_of(coefficients_, is_fit), "coefficients must be whole numbers of size 2^47 at most");
    ring_->primes()[0].centred_whole(factor);
    kept_.resize(kept);
    ring_->for_each(kept, [&](Size i) { kept_[i] = std::make_shared<PlaintextLimb>(*this, ring_->primes()[i]); });
}

void Plaintexts::check(const Chain& ring, Size count) const {
    require(ring_.get() == &ring, "plaintexts belong to another ring");
    require(count == count_, "an operation needs another number of plaintexts");
}

std::shared_ptr<const PlaintextLimb> Plaintexts::limb(const Prime& prime) const {
    const auto index = static_cast<Size>(&prime - ring_->primes().data());
    return index < kept_.size() ? kept_[index] : std::make_shared<PlaintextLimb>(*this, prime);
}

void Plaintexts::write_runs(double* out, Size index, const Prime& prime) const {
    const double* coefficients = coefficients_.data() + index * m_;
    if (factor_ == 1) return prime.forward_runs(out, coefficients, m_);
    const Scaled scaled{coefficients, prime.centred_whole(factor_)};
    prime.kernels().weighted_sum(out, &scaled, 1, 0, m_, prime.modulus());
    prime.forward_runs(out, out, m_);
}

void Plaintexts::write(double* out, Size index, const Prime& prime) const {
    write_runs(out, index, prime);
    const Size run = ring_->n() / m_;
    for (Size k = m_; run > 1 && k-- > 0;) std::fill_n(out + k * run, run, double{out[k]});
}

PlaintextLimb::PlaintextLimb(const Plaintexts& plaintexts, const Prime& prime)
    : ring_(*plaintexts.ring_), prime_(prime), count_(plaintexts.count_), run_(ring_.n() / plaintexts.m_) {
    Limbs room = ring_.limbs(1, 1);
    double* transformed = room.at(0, 0);
    if (run_ < kLeastRun || count_ == 0 || count_ > ring_.n()) {
        packed_ = ring_.packed_limbs(count_, 1);
        for (Size k = 0; k < count_; ++k) {
            plaintexts.write(transformed, k, prime);
            pack(packed_.at(k, 0), transformed, ring_.n());
        }
        return;
    }
    const Size m = plaintexts.m_, pitch = m + kLineResidues, held = runs_in_a_limb();
    runs_ = ring_.limbs((m + held - 1) / held, 1);
    for (Size first = 0; first < count_; first += kLineResidues) {  // so that whole cache lines are written
        const Size lanes = std::min(kLineResidues, count_ - first);
        for (Size k = 0; k < lanes; ++k) plaintexts.write_runs(transformed + k * pitch, first + k, prime);
        for (Size run = 0, limb = 0; run < m; ++limb) {
            double* out = runs_.at(limb, 0) + first;
            for (const Size stop = std::min(m, run + held); run < stop; ++run, out += count_) {
                for (Size k = 0; k < lanes; ++k) out[k] = transformed[k * pitch + run];
            }
        }
    }
}

void PlaintextLimb::multiply(double* out0, double* out1, std::span<const LimbPair> pairs, Size first, Size origin,
                             Size begin, Size end, std::vector<DiagonalProduct>& room) const {
    const Kernels& kernels = ring_.kernels();
    if (runs_.empty()) {
        const Size next = (origin + ring_.chunk()) % ring_.n();
        room.clear();
        for (const LimbPair& pair : pairs) {
            const Packed* limb = packed_.at(first++, 0);
            room.push_back({limb + origin, pair.first, pair.second, {limb + next}});
        }
        return kernels.diagonal_products(out0, out1, room.data(), room.size(), nullptr, end, prime_.modulus());
    }
    for (const Size step = std::min(run_, end - begin); begin < end; begin += step) {
        const double* factors = at(origin + begin) + first;
        kernels.scaled_pairs(out0, out1, pairs.data(), factors, pairs.size(), begin, begin + step, prime_.modulus());
    }
}

}  // namespace fewbits::ckks
