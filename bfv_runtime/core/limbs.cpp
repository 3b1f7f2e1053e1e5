#include "limbs.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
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

// Blocks whose distance is a power of two would all compete for the same cache sets.
constexpr Size kSkew = 9 * Buffer::kLine;
constexpr Size kHugePage = Size{2} << 20, kSlabBlocks = 1024;

// One lock guards all pools. A fork waits for it, so the child never finds it taken, or a pool half changed.
constinit std::mutex mutex;
const int fork_handlers = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

void Pool::take(std::span<void*> blocks) {
    const std::lock_guard lock(mutex);
    while (free_.size() < blocks.size()) grow();
    for (void*& block : blocks) {
        block = free_.back();
        free_.pop_back();
        ASAN_UNPOISON_MEMORY_REGION(static_cast<char*>(block) - kPackedMargin, block_bytes_ + 2 * kPackedMargin);
    }
}

void Pool::give_back(std::span<void* const> blocks) noexcept {
    for (void* block : blocks) ASAN_POISON_MEMORY_REGION(block, block_bytes_);
    const std::lock_guard lock(mutex);
    free_.insert(free_.end(), blocks.rbegin(), blocks.rend());  // `grow` has made room for every block
}

// Pages that no block in use has touched take no memory.
void Pool::grow() {
    const Size stride = block_bytes_ + kSkew, bytes = kSlabBlocks * stride + Buffer::kLine;
    if (free_.capacity() < blocks_ + kSlabBlocks) free_.reserve(2 * blocks_ + kSlabBlocks);
    char* slab = slabs_.emplace_back(bytes, kHugePage).as<char>();
#ifdef MADV_HUGEPAGE
    madvise(slab, bytes, MADV_HUGEPAGE);
#endif
    ASAN_POISON_MEMORY_REGION(slab, bytes);
    free_.insert(free_.begin(), kSlabBlocks, nullptr);
    for (Size i = 0; i < kSlabBlocks; ++i) free_[kSlabBlocks - 1 - i] = slab + Buffer::kLine + i * stride;
    blocks_ += kSlabBlocks;
}

void pack(Packed* out, const double* in, Size count) {
    static_assert(std::endian::native == std::endian::little);
    for (Size i = 0; i < count; ++i) {
        const auto word = std::bit_cast<std::uint64_t>(in[i] + kPackedOffset);
        std::memcpy(out + i, &word, sizeof(Packed));
    }
}

}  // namespace fewbits
