// A camera's buffer, for a runner that cannot hand it to the NPU and must copy it.
#pragma once

#include "npu.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace graphfix {

class CopiedDmaBuf : public PlainBuffer {
  public:
    CopiedDmaBuf(int descriptor, size_t bytes) : PlainBuffer(bytes), bytes_(bytes) {
        descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
        source_ = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor_, 0);
        if (const int cause = errno; source_ == MAP_FAILED) {
            close(descriptor_);
            fail(GF_ERROR_ARGUMENT, "cannot map the dma-buf: %s", std::strerror(cause));
        }
    }

    ~CopiedDmaBuf() override {
        munmap(source_, bytes_);
        close(descriptor_);
    }

    int8_t* map() override {
        sync(DMA_BUF_SYNC_START);
        std::memcpy(PlainBuffer::map(), source_, bytes_);
        sync(DMA_BUF_SYNC_END);
        return PlainBuffer::map();
    }

  private:
    // A plain file, as on a desktop, refuses this and does not need it.
    void sync(uint64_t moment) const {
        dma_buf_sync request{moment | DMA_BUF_SYNC_READ};
        while (ioctl(descriptor_, DMA_BUF_IOCTL_SYNC, &request) < 0 && (errno == EINTR || errno == EAGAIN)) {
        }
    }

    const size_t bytes_;
    int descriptor_;
    void* source_;
};

} // namespace graphfix
