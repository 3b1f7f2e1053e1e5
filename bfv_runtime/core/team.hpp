// Threads that lend a hand inside an operation, while there are fewer callers than cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels.hpp"

namespace fewbits {

class Team {
  public:
    // A forked child has none of the threads, and may have their lock and their queue in any state. So it leaves an
    // inherited pool as it is, and runs every loop on the calling thread.
    struct Deleter {
        void operator()(Team* pool) const;
    };

    // `cores` counts the callers too, so one starts no thread. Throws std::bad_alloc if a thread does not start.
    explicit Team(Size cores);

    // A caller that is about to keep a core busy says +1, and -1 afterwards. Helpers use only the other cores.
    void occupy(int change) { callers_ += change; }

    // body(0) to body(count - 1), in any order and on any thread. Bodies may call this again, and may throw.
    template <typename Body>
    void for_each(Size count, const Body& body) {
        if (count > 1 && is_needed(0) && !is_inherited()) return share(count, std::cref(body));
        for (Size i = 0; i < count; ++i) body(i);
    }

  private:
    struct Job;

    ~Team() { stop(); }

    bool is_needed(int helper) const { return helper + std::max(callers_.load(), 1) < cores_; }
    bool is_inherited() const;
    void share(Size count, const std::function<void(Size)>& body);
    bool work(Size oldest);
    void help(int helper);
    void stop();
    std::unique_lock<std::mutex> locked();

    const int cores_;
    const Size generation_;  // of the process that started the threads
    std::atomic<int> callers_ = 0;
    std::atomic<bool> stopping_ = false;
    std::atomic<Size> newest_open_ = 0;  // the number of the last of `open_`, or 0
    std::mutex mutex_;
    std::condition_variable wake_;
    Size jobs_ = 0;
    std::vector<Job*> open_;  // those with bodies that no thread has begun, the oldest first
    std::vector<std::thread> helpers_;
};

}  // namespace fewbits
