// Lets so many threads use the NPU at once, in the order in which they came.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace graphfix {

class Turns {
  public:
    explicit Turns(int core_count) : cores(core_count) {}

    void lock() {
        std::unique_lock lock(mutex_);
        const int64_t ticket = taken_++;
        freed_.wait(lock, [&] { return ticket < returned_ + cores; });
    }

    void unlock() {
        const std::lock_guard lock(mutex_);
        ++returned_;
        freed_.notify_all();
    }

    const int cores;

  private:
    std::mutex mutex_;
    std::condition_variable freed_;
    int64_t taken_ = 0, returned_ = 0;
};

} // namespace graphfix
