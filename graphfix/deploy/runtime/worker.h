// A thread that does one job each time it is asked.
#pragma once

#include "failure.h"

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace graphfix {

class Worker {
  public:
    explicit Worker(std::function<void()> job) : job_(std::move(job)), thread_([this] { serve(); }) {}

    ~Worker() {
        change([this] { is_closing_ = true; });
        thread_.join();
    }

    void start() {
        change([this] { is_busy_ = true; });
    }

    // Until it has no job.
    void settle() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this] { return !is_busy_; });
    }

    // The same, and throws what the job threw.
    void wait() {
        settle();
        if (failure_.status != GF_OK)
            throw failure_;
    }

  private:
    template <typename Edit> void change(Edit edit) {
        const std::lock_guard lock(mutex_);
        edit();
        changed_.notify_all();
    }

    bool has_job() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this] { return is_busy_ || is_closing_; });
        return is_busy_;
    }

    void serve() {
        while (has_job()) {
            failure_.status = GF_OK;
            try {
                job_();
            } catch (...) {
                failure_ = caught();
            }
            change([this] { is_busy_ = false; });
        }
    }

    std::function<void()> job_;
    std::mutex mutex_;
    std::condition_variable changed_;
    bool is_busy_ = false, is_closing_ = false;
    Failure failure_;
    std::thread thread_; // Last, since it uses the rest at once.
};

} // namespace graphfix
