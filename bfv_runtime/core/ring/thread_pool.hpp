// Threads that work inside an operation, while there are fewer callers than cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "ring/limbs.hpp"

namespace fewbits {

// A thread's first exception allocates its exception state, and the C library ends the process if that fails.
// Making one of these allocates it ahead of time, so that the thread can still throw once memory has run out.
struct ReadyToThrow {
    std::exception_ptr none = std::current_exception();
};

class ThreadPool {
  public:
    // A forked child has none of the threads, and may have their lock and their queue in any state. So it never ends
    // an inherited pool, and runs every loop on the calling thread.
    struct Deleter {
        void operator()(ThreadPool* pool) const {
            if (!pool->is_inherited()) delete pool;
        }
    };

    // `cores` counts the callers too, so one starts no thread. Throws std::bad_alloc if a thread does not start.
    explicit ThreadPool(Size cores);

    // A caller that is about to keep a core busy says +1, and -1 afterwards. The pool uses only the other cores.
    void occupy(int change) { callers_ += change; }

    // Runs body(0) to body(count - 1), in any order and on any thread. Bodies may call this again, and may throw.
    template <typename Body>
    void for_each(Size count, const Body& body) {
        if (count > 1 && is_needed(0) && !is_inherited()) return distribute(count, std::cref(body));
        for (Size i = 0; i < count; ++i) body(i);
    }

  private:
    struct Job;

    ~ThreadPool() { stop(); }

    bool is_needed(int thread) const { return thread + std::max(callers_.load(), 1) < cores_; }
    bool is_inherited() const;
    void distribute(Size count, const std::function<void(Size)>& body);
    bool run_one(Size oldest);
    void serve(int thread);
    void stop();
    std::unique_lock<std::mutex> locked();

    const int cores_;
    const Size generation_;  // of the process that started the threads
    std::atomic<int> callers_ = 0, started_ = 0;
    std::atomic<bool> stopping_ = false;
    std::atomic<Size> newest_open_ = 0;  // the number of the last of `open_`, or 0
    std::mutex mutex_;
    std::condition_variable wake_;
    Size jobs_ = 0;
    std::vector<Job*> open_;  // the jobs with bodies that no thread has begun, the oldest first
    std::vector<std::thread> threads_;
};

}  // namespace fewbits
