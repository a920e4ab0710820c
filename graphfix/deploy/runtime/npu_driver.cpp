// The NPU through Arm's Driver Library, from stack 23.02 on. The CPU reads and writes the NPU's own buffers.
#include "board.h"
#include "npu.h"

#include <ethosn_driver_library/Device.hpp>
#include <ethosn_driver_library/Network.hpp>
#include <ethosn_driver_library/ProcMemAllocator.hpp>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <map>
#include <poll.h>
#include <stdexcept>
#include <unistd.h>

namespace graphfix {
namespace {

namespace arm = ethosn::driver_library;

constexpr int kUsualTimeoutMs = 60'000, kWaitsPerTimeout = 4;

// Stack 23.08 dropped the argument for the format. Overloads tell which is there, whatever a vendor's version says.
template <typename Allocator>
auto create_buffer(Allocator& allocator, uint32_t bytes, int) -> decltype(allocator.CreateBuffer(bytes)) {
    return allocator.CreateBuffer(bytes);
}

template <typename Allocator> arm::Buffer create_buffer(Allocator& allocator, uint32_t bytes, long) {
    using Format = decltype(allocator.CreateBuffer(bytes, {}).GetDataFormat());
    return allocator.CreateBuffer(bytes, Format::NHWC);
}

// It also brought the count of cycles.
template <typename Inference> auto cycles_of(const Inference& done, int) -> decltype(done.GetCycleCount()) {
    try {
        return done.GetCycleCount();
    } catch (const std::runtime_error&) { // The results are good all the same.
        return 0;
    }
}

template <typename Inference> uint64_t cycles_of(const Inference&, long) { return 0; }

class DriverBuffer : public NpuBuffer {
  public:
    explicit DriverBuffer(arm::Buffer buffer) : buffer_(std::move(buffer)) {}

    int8_t* map() override {
        if (!mapped_)
            mapped_ = buffer_.Map();
        return reinterpret_cast<int8_t*>(mapped_);
    }

    // Map and Unmap are also what keeps the CPU's caches in step with the NPU.
    void unmap() override {
        if (mapped_) {
            buffer_.Unmap();
            mapped_ = nullptr;
        }
    }

    arm::Buffer* for_npu() {
        unmap();
        return &buffer_;
    }

  private:
    arm::Buffer buffer_;
    uint8_t* mapped_ = nullptr;
};

// Only the kernel module knows, and says so in sysfs.
int core_count(const std::string& node) {
    const std::string path = "/sys/class/ethosn/" + node.substr(node.rfind('/') + 1) + "/device/num_cores";
    int count = 1;
    if (FILE* file = std::fopen(path.c_str(), "re")) {
        count = std::fscanf(file, "%d", &count) == 1 ? std::max(count, 1) : 1;
        std::fclose(file);
    }
    return count;
}

// All the models of a process share it. With an SMMU, the kernel keys allocators by thread, and resets the NPU between
// inferences of two. And with a turn for each core, none waits in the kernel, where ending the process is not safe.
struct Device {
    explicit Device(const std::string& node) : allocator(node.c_str()), turns(core_count(node)) {}

    arm::ProcMemAllocator allocator;
    Turns turns;
};

// It is never destroyed, so that a model can be closed at any time.
Device& device_at(const std::string& node) {
    static std::mutex mutex;
    static auto* const devices = new std::map<std::string, Device>();
    const std::lock_guard lock(mutex);
    return devices->try_emplace(node, node).first->second;
}

std::string node_of(const gf_options& options) {
    const std::string given =
        options.device ? options.device : arm::GetDeviceNamePrefix() + std::to_string(arm::GetDeviceBaseId());
    char real[PATH_MAX];
    return realpath(given.c_str(), real) ? real : given;
}

// Closing an inference that is still queued makes the kernel follow a null pointer. So the time limit counts from when
// it is seen to run, since closing it then resets the NPU, and one whose state is not known stays open.
uint64_t finish(arm::Inference* inference, const char* stage, int timeout_ms) {
    pollfd watched{inference->GetFileDescriptor(), POLLIN, 0};
    auto result = arm::InferenceResult::Scheduled;
    for (int seen_running = 0; result <= arm::InferenceResult::Running && seen_running <= kWaitsPerTimeout;) {
        int ready;
        do
            ready = poll(&watched, 1, (timeout_ms - 1) / kWaitsPerTimeout + 1);
        while (ready < 0 && errno == EINTR);
        if (ready < 0 || read(watched.fd, &result, sizeof result) != ssize_t(sizeof result))
            fail(GF_ERROR_NPU, "cannot wait for stage %s: %s", stage, std::strerror(errno));
        if (result < arm::InferenceResult::Scheduled) // The kernel's own error number.
            break;
        seen_running += result == arm::InferenceResult::Running;
    }
    const std::unique_ptr<arm::Inference> closing(inference);
    if (result == arm::InferenceResult::Running)
        fail(GF_ERROR_NPU, "the NPU did not finish stage %s within %g s", stage, timeout_ms / 1e3);
    if (result != arm::InferenceResult::Completed)
        fail(GF_ERROR_NPU, "the NPU failed on stage %s, with status %d", stage, int(result));
    return cycles_of(*inference, 0);
}

class DriverNpu : public Npu {
  public:
    DriverNpu(const gf_definition& definition, const Memory& content, Device& device, int timeout_ms)
        : definition_(definition), device_(device), timeout_ms_(timeout_ms) {
        for (const Stage& stage : definition.stages) {
            networks_.push_back(
                device.allocator.CreateNetwork(content.at<char>(stage.compiled.network), stage.compiled.network_bytes));
            buffers_.reserve(size_t(stage.inputs.count + stage.outputs.count));
        }
    }

    std::unique_ptr<NpuBuffer> make_buffer(size_t bytes) override {
        return std::make_unique<DriverBuffer>(create_buffer(device_.allocator, uint32_t(bytes), 0));
    }

    std::unique_ptr<NpuBuffer> import_buffer(int dma_buf, size_t bytes) override {
        try {
            return std::make_unique<DriverBuffer>(device_.allocator.ImportBuffer(dma_buf, uint32_t(bytes)));
        } catch (const std::runtime_error& error) {
            fail(GF_ERROR_NPU,
                 "the driver refused the dma-buf (%s); it imports only behind an SMMU, and gf_run_frame needs none",
                 error.what());
        }
    }

    uint64_t run(int index, const Ports& ports) override {
        return finish(schedule(index, ports), definition_.stages[index].name, timeout_ms_);
    }

    Turns& turns() override { return device_.turns; }

  private:
    // The kernel gives it to any free core. A network has working memory on each.
    arm::Inference* schedule(int index, const Ports& ports) {
        const Compiled& stage = definition_.stages[index].compiled;
        const Numbers &inputs = stage.input_buffers, &outputs = stage.output_buffers;
        const std::lock_guard lock(scheduling_);
        buffers_.clear();
        for (const Numbers& side : {inputs, outputs})
            for (int64_t value : side)
                buffers_.push_back(static_cast<DriverBuffer&>(*ports[definition_.values[value].offset]).for_npu());
        return networks_[size_t(index)].ScheduleInference(buffers_.data(), uint32_t(inputs.count),
                                                          buffers_.data() + inputs.count, uint32_t(outputs.count));
    }

    const gf_definition& definition_;
    Device& device_;
    const int timeout_ms_;
    std::mutex scheduling_;
    std::vector<arm::Network> networks_;
    std::vector<arm::Buffer*> buffers_;
};

} // namespace

const char* const kRunner = "driver";

std::unique_ptr<Npu> open_npu(const gf_definition& definition, const ReadPart& read, const gf_options& options) {
    for (const Stage& stage : definition.stages)
        compiled(stage);
    const std::string node = node_of(options);
    check_board(definition, arm::GetFirmwareAndHardwareCapabilities(node));
    return std::make_unique<DriverNpu>(definition, read(definition.compiled), device_at(node),
                                       options.timeout_ms ? options.timeout_ms : kUsualTimeoutMs);
}

} // namespace graphfix
