#include "ring/prime.hpp"

#include <algorithm>
#include <bit>

namespace fewbits {
namespace {

Word multiply_mod(Word a, Word b, Word modulus) { return static_cast<Word>(static_cast<__uint128_t>(a) * b % modulus); }

Word power_mod(Word base, Word exponent, Word modulus) {
    Word result = 1;
    for (; exponent; exponent /= 2, base = multiply_mod(base, base, modulus)) {
        if (exponent % 2) result = multiply_mod(result, base, modulus);
    }
    return result;
}

// SEAL evaluates at the least primitive 2n-th root. Its keys are in NTT form, so we must use the same one.
Word least_primitive_root(Word p, Size n) {
    Word root = 1;
    for (Word base = 2; power_mod(root, n, p) != p - 1; ++base) root = power_mod(base, (p - 1) / (2 * n), p);
    const Word square = multiply_mod(root, root, p);
    Word least = root;
    for (Size i = 1; i < n; ++i) least = std::min(least, root = multiply_mod(root, square, p));
    return least;
}

}  // namespace

bool is_prime(Word value) {
    if (value < 2) return false;
    const int twos = std::countr_zero(value - 1);
    for (const Word witness : {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37}) {  // Miller-Rabin, exact below 2^64
        if (value % witness == 0) return value == witness;
        Word power = power_mod(witness, (value - 1) >> twos, value);
        if (power == 1) continue;
        for (int i = 1; i < twos && power != value - 1; ++i) power = multiply_mod(power, power, value);
        if (power != value - 1) return false;
    }
    return true;
}

Size bit_reversed(Size index, Size n) {
    index = (index & 0x5555) << 1 | (index >> 1 & 0x5555);
    index = (index & 0x3333) << 2 | (index >> 2 & 0x3333);
    index = (index & 0x0F0F) << 4 | (index >> 4 & 0x0F0F);
    return ((index & 0xFF) << 8 | index >> 8) >> (16 - std::countr_zero(n));
}

Prime::Prime(Word value, Size n, const Kernels& kernels) : value_(value), n_(n), kernels_(&kernels) {
    require(std::has_single_bit(n) && n >= 128 && n <= 65536, "the ring degree must be a power of two, 128 to 65536");
    require(value >> kMaxPrimeBits == 0,
            "the native core takes primes under 2^48; the seal back end takes larger ones");
    require(value % (2 * n) == 1 && is_prime(value), "every modulus must be a prime that is 1 modulo 2n");
    roots_ = Buffer(2 * n * sizeof(double));
    const Word root = least_primitive_root(value, n);
    for (const Size row : {0, 1}) {
        const Word step = row ? invert(root) : root;
        Word power = 1;
        for (Size i = 0; i < n; ++i, power = multiply(power, step))
            roots_.as<double>()[row * n + bit_reversed(i, n)] = centred(power);
    }
    n_inverse_ = invert(n);
}

Word Prime::multiply(Word a, Word b) const { return multiply_mod(a, b, value_); }

Word Prime::invert(Word a) const { return power_mod(a, value_ - 2, value_); }

double Prime::centred(Word a) const {
    a %= value_;
    return a > value_ / 2 ? -static_cast<double>(value_ - a) : static_cast<double>(a);
}

double Prime::centred_signed(std::int64_t a) const {
    const auto half = static_cast<std::int64_t>(value_ / 2);
    if (-half <= a && a <= half) return static_cast<double>(a);
    return a < 0 ? -centred(-static_cast<Word>(a)) : centred(static_cast<Word>(a));
}

double Prime::centred_whole(double a) const {
    require(std::isfinite(a) && a == std::nearbyint(a), "a factor must be a whole number");
    return centred_signed(static_cast<std::int64_t>(std::fmod(a, static_cast<double>(value_))));
}

// Both conversions go through the bits of 2^52 + x, which compilers vectorise for any processor.
constexpr double kShift = 0x1p52;

void Prime::load(double* limb, const Word* words) const {
    const Word p = value_, half = p / 2, mask = (Word{1} << kMaxPrimeBits) - 1;
    const Size n = n_;
    Word signs = 0;
    for (Size i = 0; i < n; ++i) {
        const Word word = words[i], wraps = -((half - word) >> 63);
        signs |= word | (p - 1 - word);
        const Word shifted = ((word + half - (p & wraps)) & mask) | std::bit_cast<Word>(kShift);
        limb[i] = std::bit_cast<double>(shifted) - (kShift + static_cast<double>(half));
    }
    require(signs >> 63 == 0, "a residue is not below its modulus");
}

void Prime::store(Word* words, const double* limb) const {
    const Word p = value_;
    const Size n = n_;
    for (Size i = 0; i < n; ++i) {
        const Word word = std::bit_cast<Word>(limb[i] + kRounder) - std::bit_cast<Word>(kRounder);
        words[i] = word + (p & -(word >> 63));
    }
}

Primes each_of(std::span<const Prime> primes) { return {primes.begin(), primes.end()}; }

}  // namespace fewbits
