// What the stand-ins for Arm's Driver Library share, behind its real headers. The board's capabilities are in
// capabilities.bin, in the folder that STAND_IN names or the current one.
#pragma once

#include <ethosn_driver_library/Device.hpp>
#include <ethosn_driver_library/Network.hpp>
#include <ethosn_driver_library/ProcMemAllocator.hpp>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sys/mman.h>
#include <unistd.h>

namespace ethosn::driver_library {

class Buffer::BufferImpl {
  public:
    BufferImpl(uint32_t count, int descriptor) : size(count) {
        const int kind = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
        bytes = static_cast<uint8_t*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, kind, descriptor, 0));
    }
    ~BufferImpl() { munmap(bytes, size); }

    uint32_t size;
    uint8_t* bytes;
    bool is_mapped = false;
};

class NetworkImpl {
  public:
    std::string content;
};

#if ETHOSN_DRIVER_LIBRARY_VERSION_MAJOR < 7
#define FORMAT , DataFormat
#define CONST const
#define IMPL inferenceImpl
#define CONST_GETTER
#else
#define FORMAT
#define CONST
#define IMPL m_Impl
#define CONST_GETTER const
#endif

class Inference::InferenceImpl {
  public:
    int descriptor;
};

thread_local bool is_scheduling = false;

inline std::string path_of(const char* name) {
    return std::string(getenv("STAND_IN") ? getenv("STAND_IN") : ".") + "/" + name;
}

std::string GetDeviceNamePrefix() { return "/dev/ethosn"; }
uint16_t GetDeviceBaseId() { return 0; }

std::vector<char> GetFirmwareAndHardwareCapabilities(const std::string& device) {
    std::ofstream(path_of("device.txt")) << device;
    std::ifstream file(path_of("capabilities.bin"), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

ProcMemAllocator::ProcMemAllocator(const char*) : m_AllocatorFd(-1), m_isProtected(false) {
    std::fputs("allocator\n", stderr);
}
ProcMemAllocator::~ProcMemAllocator() = default;

Buffer ProcMemAllocator::CreateBuffer(uint32_t size FORMAT) {
    std::fputs("buffer\n", stderr);
    return Buffer(std::make_unique<Buffer::BufferImpl>(size, -1));
}

Buffer ProcMemAllocator::ImportBuffer(int descriptor, uint32_t size) {
    return Buffer(std::make_unique<Buffer::BufferImpl>(size, descriptor));
}

Network ProcMemAllocator::CreateNetwork(const char* data, size_t size, const IntermediateBufferReq&) {
    std::ofstream(path_of("network.bin"), std::ios::binary).write(data, std::streamsize(size));
    return Network(std::unique_ptr<NetworkImpl>(new NetworkImpl{{data, size}}));
}

// It aborts where the real one would see stale caches.
Buffer::Buffer(std::unique_ptr<BufferImpl> impl) : bufferImpl(std::move(impl)) {}
Buffer::Buffer(Buffer&&) = default;
Buffer::~Buffer() = default;
uint32_t Buffer::GetSize() { return bufferImpl->size; }
void Buffer::Unmap() { bufferImpl->is_mapped = false; }

uint8_t* Buffer::Map() {
    if (is_scheduling && bufferImpl->is_mapped)
        std::abort();
    bufferImpl->is_mapped = !is_scheduling;
    return bufferImpl->bytes;
}

Network::Network(std::unique_ptr<NetworkImpl> impl) : m_NetworkImpl(std::move(impl)) {}
Network::Network(Network&&) = default;
Network::~Network() = default;

Inference::Inference(int descriptor) : IMPL(new InferenceImpl{descriptor}) {}
int Inference::GetFileDescriptor() CONST_GETTER { return IMPL->descriptor; }

#if ETHOSN_DRIVER_LIBRARY_VERSION_MAJOR >= 7
uint64_t Inference::GetCycleCount() const { return 123456; }
#endif

} // namespace ethosn::driver_library
