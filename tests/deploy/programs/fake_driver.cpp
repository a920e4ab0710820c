// Stands in for Arm's Driver Library, behind its real headers. An inference saves its input buffers as input_N.bin,
// and fills its output buffers from output_N.bin. It aborts where the real one would see stale caches.
// The board's capabilities are in capabilities.bin. If states.txt is there, each of its numbers is what an inference
// says after one more wait has timed out. Closing one that was last seen queued aborts too.
// A program that it is linked into can count the reads of one inference's outputs.
#include "watched_memory.h"

#include <ethosn_driver_library/Network.hpp>
#include <ethosn_driver_library/ProcMemAllocator.hpp>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <poll.h>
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

class NetworkImpl {};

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

namespace {
bool is_scheduling = false, watches = false;
std::vector<InferenceResult> states;
size_t waits = 0;
} // namespace

extern "C" void watch_next_outputs() { watches = true; }
extern "C" void count_reads(uint64_t counts[2]) { watched::finish(counts); }

extern "C" int poll(pollfd*, nfds_t, int) { return ++waits >= states.size(); }

std::vector<char> GetFirmwareAndHardwareCapabilities() {
    std::ifstream file("capabilities.bin", std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

ProcMemAllocator::ProcMemAllocator() : m_AllocatorFd(-1), m_isProtected(false) { std::fputs("allocator\n", stderr); }
ProcMemAllocator::~ProcMemAllocator() = default;

Buffer ProcMemAllocator::CreateBuffer(uint32_t size FORMAT) {
    std::fputs("buffer\n", stderr);
    return Buffer(std::make_unique<Buffer::BufferImpl>(size, -1));
}

Buffer ProcMemAllocator::ImportBuffer(int descriptor, uint32_t size) {
    return Buffer(std::make_unique<Buffer::BufferImpl>(size, descriptor));
}

Network ProcMemAllocator::CreateNetwork(const char* data, size_t size, const IntermediateBufferReq&) {
    std::ofstream("network.bin", std::ios::binary).write(data, std::streamsize(size));
    return Network(nullptr);
}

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

Network::Network(std::unique_ptr<NetworkImpl>) {}
Network::Network(Network&&) = default;
Network::~Network() = default;

Inference* Network::ScheduleInference(Buffer* const inputs[], uint32_t input_count, Buffer* const outputs[],
                                      uint32_t output_count) CONST {
    is_scheduling = true;
    for (uint32_t index = 0; index < input_count; ++index)
        std::ofstream("input_" + std::to_string(index) + ".bin", std::ios::binary)
            .write(reinterpret_cast<char*>(inputs[index]->Map()), inputs[index]->GetSize());
    auto result = InferenceResult::Completed;
    for (uint32_t index = 0; index < output_count; ++index)
        if (!std::ifstream("output_" + std::to_string(index) + ".bin", std::ios::binary)
                 .read(reinterpret_cast<char*>(outputs[index]->Map()), outputs[index]->GetSize()))
            result = InferenceResult::Error;
    for (uint32_t index = 0; watches && index < output_count; ++index)
        watched::watch(outputs[index]->Map(), outputs[index]->GetSize());
    is_scheduling = watches = false;
    states.clear();
    waits = 0;
    std::ifstream earlier("states.txt");
    for (int state; earlier >> state;)
        states.push_back(InferenceResult(state));
    states.push_back(result);
    int ends[2];
    if (pipe(ends) != 0 || write(ends[1], states.data(), states.size() * sizeof result) < 0)
        std::abort();
    close(ends[1]);
    return new Inference(ends[0]);
}

Inference::Inference(int descriptor) : IMPL(new InferenceImpl{descriptor}) {}
Inference::~Inference() {
    if (states[waits - 1] == InferenceResult::Scheduled)
        std::abort();
    close(IMPL->descriptor);
}
int Inference::GetFileDescriptor() CONST_GETTER { return IMPL->descriptor; }

} // namespace ethosn::driver_library
