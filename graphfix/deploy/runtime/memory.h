// Memory that is aligned as TVM's kernels assume.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace graphfix {

constexpr size_t kAlignment = 64;

// Not cleared, so that pages which are never used cost nothing.
class Memory {
  public:
    explicit Memory(size_t bytes) : data_(static_cast<uint8_t*>(::operator new(bytes, std::align_val_t(kAlignment)))) {}

    template <typename T = uint8_t> T* at(size_t offset) const { return reinterpret_cast<T*>(data_.get() + offset); }

  private:
    struct Free {
        void operator()(uint8_t* data) const { ::operator delete(data, std::align_val_t(kAlignment)); }
    };
    std::unique_ptr<uint8_t, Free> data_;
};

} // namespace graphfix
