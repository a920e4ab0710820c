// Stands in for Arm's Driver Library, and has a test compute each inference behind the socket npu. Like a real one, it
// prints to standard output. The file num_cores takes the place of the kernel's.
#include "driver_parts.h"

#include <atomic>
#include <cstring>
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

namespace ethosn::driver_library {
namespace {

// By descriptor.
std::vector<Buffer*> outputs_of[1024];
std::atomic<bool> is_inference[1024];

void send_sized(int socket, const void* data, uint64_t size) {
    send(socket, &size, sizeof size, MSG_NOSIGNAL);
    send(socket, data, size, MSG_NOSIGNAL);
}

InferenceResult state_of(int socket) {
    char state;
    const ssize_t count = recv(socket, &state, 1, MSG_DONTWAIT);
    if (count < 0)
        return InferenceResult::Running;
    is_scheduling = true;
    for (Buffer* output : outputs_of[socket])
        recv(socket, output->Map(), output->GetSize(), MSG_WAITALL);
    is_scheduling = false;
    return count ? InferenceResult(state) : InferenceResult::Error;
}

} // namespace

extern "C" ssize_t read(int descriptor, void* data, size_t size) {
    if (!is_inference[descriptor])
        return syscall(SYS_read, descriptor, data, size);
    *static_cast<InferenceResult*>(data) = state_of(descriptor);
    return ssize_t(size);
}

extern "C" FILE* fopen(const char* path, const char* mode) {
    const auto real = reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, "fopen"));
    const bool is_faked = std::strcmp(path, "/sys/class/ethosn/ethosn0/device/num_cores") == 0;
    return real(is_faked ? path_of("num_cores").c_str() : path, mode);
}

Inference* Network::ScheduleInference(Buffer* const inputs[], uint32_t input_count, Buffer* const outputs[],
                                      uint32_t output_count) CONST {
    if (getenv("STAND_IN_TALKS"))
        std::printf("[driver_library] Scheduled");
    sockaddr_un address{AF_UNIX, {}};
    path_of("npu").copy(address.sun_path, sizeof address.sun_path - 1);
    const int link = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(link, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0)
        throw std::runtime_error("Failed to create inference");
    is_scheduling = true;
    send_sized(link, m_NetworkImpl->content.data(), m_NetworkImpl->content.size());
    for (uint32_t index = 0; index < input_count; ++index)
        send_sized(link, inputs[index]->Map(), inputs[index]->GetSize());
    for (uint32_t index = 0; index < output_count; ++index)
        outputs[index]->Map();
    is_scheduling = false;
    outputs_of[link].assign(outputs, outputs + output_count);
    is_inference[link] = true;
    return new Inference(link);
}

Inference::~Inference() {
    is_inference[IMPL->descriptor] = false;
    close(IMPL->descriptor);
}

} // namespace ethosn::driver_library
