// An output of the NPU, as the CPU sees it.
#pragma once

#include "npu.h"

#include <algorithm>
#include <cstring>

namespace graphfix {

// The NPU's memory may be uncached, and then each load waits for DRAM. So a line of it is read at most once a run, in
// wide loads, and only if it is needed.
class Output {
  public:
    Output(NpuBuffer& buffer, size_t bytes)
        : buffer_(buffer), bytes_(bytes), copy_(bytes), is_read_((bytes + kLine - 1) / kLine) {}

    void forget() {
        std::fill(is_read_.begin(), is_read_.end(), 0);
        source_ = nullptr;
        is_whole_ = false;
    }

    // Good only where it has been read.
    int8_t* data() const { return copy_.at<int8_t>(0); }

    const int8_t* read(size_t offset, size_t count) {
        for (size_t line = offset / kLine; line * kLine < offset + count; ++line)
            if (!is_read_[line])
                read_line(line);
        return data() + offset;
    }

    int8_t* whole() {
        if (!is_whole_)
            read(0, bytes_);
        is_whole_ = true;
        return data();
    }

  private:
    static constexpr size_t kLine = 64;

    void read_line(size_t line) {
        if (!source_)
            source_ = buffer_.map();
        if (const size_t start = line * kLine; start + kLine <= bytes_)
            std::memcpy(data() + start, source_ + start, kLine);
        else
            std::memcpy(data() + start, source_ + start, bytes_ - start);
        is_read_[line] = 1;
    }

    NpuBuffer& buffer_;
    const size_t bytes_;
    Memory copy_;
    std::vector<uint8_t> is_read_;
    const int8_t* source_ = nullptr;
    bool is_whole_ = false;
};

} // namespace graphfix
