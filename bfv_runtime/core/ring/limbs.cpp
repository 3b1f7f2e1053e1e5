#include "ring/limbs.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <mutex>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(at, bytes) ((void)(at), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(at, bytes) ((void)(at), (void)(bytes))
#endif

namespace fewbits {
namespace {

// Limbs whose distance is a power of two would all compete for the same cache sets.
constexpr Size kSkew = 9 * Buffer::kLine;
constexpr Size kHugePage = Size{2} << 20, kSlabLimbs = 1024;

// One lock guards all pools. A fork waits for it, so the child never finds it taken, or a pool half changed.
constinit std::mutex mutex;
[[maybe_unused]] const int on_fork =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

void LimbPool::take(std::span<void*> limbs) {
    const std::lock_guard lock(mutex);
    while (free_.size() < limbs.size()) grow();
    for (void*& limb : limbs) {
        limb = free_.back();
        free_.pop_back();
        ASAN_UNPOISON_MEMORY_REGION(static_cast<char*>(limb) - kPackedMargin, limb_bytes_ + 2 * kPackedMargin);
    }
}

void LimbPool::give_back(std::span<void* const> limbs) noexcept {
    for (void* limb : limbs) ASAN_POISON_MEMORY_REGION(limb, limb_bytes_);
    const std::lock_guard lock(mutex);
    free_.insert(free_.end(), limbs.rbegin(), limbs.rend());  // `grow` has made room for every limb
}

// Pages that no limb in use has touched take no memory.
void LimbPool::grow() {
    const Size stride = limb_bytes_ + kSkew, bytes = kSlabLimbs * stride + Buffer::kLine;
    free_.reserve(std::bit_ceil(slabs_.size() + 1) * kSlabLimbs);
    char* slab = slabs_.emplace_back(bytes, kHugePage).as<char>();
#ifdef MADV_HUGEPAGE
    madvise(slab, bytes, MADV_HUGEPAGE);
#endif
    ASAN_POISON_MEMORY_REGION(slab, bytes);
    free_.insert(free_.begin(), kSlabLimbs, nullptr);
    for (Size i = 0; i < kSlabLimbs; ++i) free_[kSlabLimbs - 1 - i] = slab + Buffer::kLine + i * stride;
}

void pack(Packed* out, const double* in, Size count) {
    static_assert(std::endian::native == std::endian::little);
    const auto word = [&](Size i) { return std::bit_cast<std::uint64_t>(in[i] + kPackedOffset) << 16 >> 16; };
    for (Size i = 0; i < count; i += 4) {
        const std::uint64_t a = word(i), b = word(i + 1), c = word(i + 2), d = word(i + 3);
        const std::uint64_t words[] = {a | b << 48, b >> 16 | c << 32, c >> 32 | d << 16};
        for (Size k = 0; k < 3; ++k) std::memcpy(reinterpret_cast<char*>(out + i) + 8 * k, words + k, 8);
    }
}

}  // namespace fewbits
