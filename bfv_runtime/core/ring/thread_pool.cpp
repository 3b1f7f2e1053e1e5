#include "ring/thread_pool.hpp"

#include <pthread.h>
#include <signal.h>

#include <chrono>
#include <cstdlib>

namespace fewbits {
namespace {

// Waking a thread takes longer than many bodies do. So it stays awake for the gap between two operations.
constexpr auto kPatience = std::chrono::milliseconds(1);
constexpr Size kMaxCores = 4096, kProbeBytes = 1 << 16;

// The number of forks between this process and the one that loaded the core.
constinit Size generation = 0;
[[maybe_unused]] const int on_fork = pthread_atfork(nullptr, nullptr, [] { ++generation; });

struct ThreadRefused : std::bad_alloc {
    const char* what() const noexcept override {
        return "the system has no room for another thread; use fewer workers, or raise its limits (ulimit -v, -u)";
    }
};

}  // namespace

struct ThreadPool::Job {
    const std::function<void(Size)>& body;
    const Size count;
    Size number = 0, begun = 0;
    std::atomic<Size> ended = 0;
    std::exception_ptr error = nullptr;
};

ThreadPool::ThreadPool(Size cores) : cores_(static_cast<int>(cores)), generation_(generation) {
    require(cores >= 1 && cores <= kMaxCores, "the number of threads must be 1 to 4096");
    // The threads inherit this mask. A signal that one of them took would not wake the main thread, which handles it.
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    try {
        for (int thread = 0; thread + 1 < cores_ && !stopping_; ++thread) {
            threads_.emplace_back(&ThreadPool::serve, this, thread);
            while (started_ == thread) std::this_thread::yield();
        }
    } catch (const std::exception&) {
        stopping_ = true;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (!stopping_) return;
    stop();
    throw ThreadRefused();
}

bool ThreadPool::is_inherited() const { return generation_ != generation; }

void ThreadPool::stop() {
    {
        const auto lock = locked();
        stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& thread : threads_) thread.join();
}

// The lock is held only for moments, which are not worth going to sleep for.
std::unique_lock<std::mutex> ThreadPool::locked() {
    while (!mutex_.try_lock()) std::this_thread::yield();
    return {mutex_, std::adopt_lock};
}

void ThreadPool::distribute(Size count, const std::function<void(Size)>& body) {
    Job job{body, count};
    {
        const auto lock = locked();
        open_.push_back(&job);
        newest_open_ = job.number = ++jobs_;
    }
    wake_.notify_all();
    // While it waits, this thread takes nothing older: that would be the loop around this one, and pile up its memory.
    while (job.ended < count) {
        if (!run_one(job.number)) std::this_thread::yield();
    }
    if (job.error) std::rethrow_exception(job.error);
}

// Runs one body of the first open job whose number is `oldest` or more, if there is one.
bool ThreadPool::run_one(Size oldest) {
    if (newest_open_ < oldest) return false;
    auto lock = locked();
    const auto found = std::ranges::find_if(open_, [&](const Job* job) { return job->number >= oldest; });
    if (found == open_.end()) return false;
    Job& job = **found;
    const Size index = job.begun++;
    if (job.begun == job.count) open_.erase(found);
    newest_open_ = open_.empty() ? 0 : open_.back()->number;
    lock.unlock();
    try {
        job.body(index);
    } catch (...) {
        const auto guard = locked();
        job.error = std::current_exception();
    }
    ++job.ended;  // last, since the job may then be gone
    return true;
}

void ThreadPool::serve(int thread) {
    // The stack may have taken the last memory there was. The constructor waits, so what the probe frees stays free.
    void* volatile probe = std::malloc(kProbeBytes);
    if (!probe) stopping_ = true;
    std::free(probe);
    if (!stopping_) ReadyToThrow();
    ++started_;

    using Clock = std::chrono::steady_clock;
    auto busy_until = Clock::now();
    while (!stopping_) {
        if (is_needed(thread) && run_one(1)) {
            busy_until = Clock::now();
        } else if (is_needed(thread) && Clock::now() - busy_until < kPatience) {
            std::this_thread::yield();
        } else {
            auto lock = locked();
            if (!stopping_) wake_.wait(lock);
            busy_until = Clock::now();
        }
    }
}

}  // namespace fewbits
