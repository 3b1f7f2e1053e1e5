// Threads that lend a hand inside an operation, while there are fewer callers than cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels.hpp"

namespace fewbits {

class Team {
  public:
    // `cores` counts the callers too, so one starts no thread.
    explicit Team(Size cores);
    ~Team();

    // A caller that is about to keep a core busy says +1, and -1 afterwards. Helpers use only the other cores.
    void occupy(int change) { callers_ += change; }

    // body(0) to body(count - 1), in any order and on any thread. Bodies may call this again, and may throw.
    template <typename Body>
    void for_each(Size count, const Body& body) {
        if (count > 1 && is_needed(0)) return share(count, std::cref(body));
        for (Size i = 0; i < count; ++i) body(i);
    }

  private:
    struct Job;

    bool is_needed(int helper) const { return helper + std::max(callers_.load(), 1) < cores_; }
    void share(Size count, const std::function<void(Size)>& body);
    bool work(Size oldest);
    void help(int helper);
    void stop();
    std::unique_lock<std::mutex> locked();

    const int cores_;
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
