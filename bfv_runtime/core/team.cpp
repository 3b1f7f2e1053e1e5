#include "team.hpp"

#include <algorithm>
#include <chrono>

#include "limbs.hpp"

namespace fewbits {
namespace {

// Waking a thread takes longer than many bodies do. So a helper stays awake for the gap between two operations.
constexpr auto kPatience = std::chrono::milliseconds(1);
constexpr Size kMaxCores = 4096;

}  // namespace

struct Team::Job {
    const std::function<void(Size)>& body;
    const Size count;
    Size number = 0, begun = 0;
    std::atomic<Size> ended = 0;
    std::exception_ptr error = nullptr;
};

Team::Team(Size cores) : cores_(static_cast<int>(cores)) {
    require(cores >= 1 && cores <= kMaxCores, "the number of threads must be 1 to 4096");
    try {
        for (int helper = 0; helper + 1 < cores_; ++helper) helpers_.emplace_back(&Team::help, this, helper);
    } catch (...) {
        stop();
        throw;
    }
}

Team::~Team() { stop(); }

void Team::stop() {
    {
        const auto lock = locked();
        stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& helper : helpers_) helper.join();
}

// The lock is held only for moments, which are not worth going to sleep for.
std::unique_lock<std::mutex> Team::locked() {
    while (!mutex_.try_lock()) std::this_thread::yield();
    return {mutex_, std::adopt_lock};
}

void Team::share(Size count, const std::function<void(Size)>& body) {
    Job job{body, count};
    {
        const auto lock = locked();
        open_.push_back(&job);
        newest_open_ = job.number = ++jobs_;
    }
    wake_.notify_all();
    // While it waits, this thread takes nothing older: that would be the loop around this one, and pile up its memory.
    while (job.ended < count) {
        if (!work(job.number)) std::this_thread::yield();
    }
    if (job.error) std::rethrow_exception(job.error);
}

// Runs one body of the first open job whose number is `oldest` or more, if there is one.
bool Team::work(Size oldest) {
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

void Team::help(int helper) {
    using Clock = std::chrono::steady_clock;
    auto busy_until = Clock::now();
    while (!stopping_) {
        if (is_needed(helper) && work(1)) {
            busy_until = Clock::now();
        } else if (is_needed(helper) && Clock::now() - busy_until < kPatience) {
            std::this_thread::yield();
        } else {
            auto lock = locked();
            if (!stopping_) wake_.wait(lock);
            busy_until = Clock::now();
        }
    }
}

}  // namespace fewbits
