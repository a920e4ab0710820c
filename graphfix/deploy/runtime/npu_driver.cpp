// The NPU through Arm's Driver Library, from stack 23.02 on. The CPU reads and writes the NPU's own buffers.
#include "board.h"
#include "npu.h"

#include <ethosn_driver_library/Network.hpp>
#include <ethosn_driver_library/ProcMemAllocator.hpp>

#include <cerrno>
#include <cstring>
#include <poll.h>
#include <stdexcept>
#include <unistd.h>

namespace graphfix {
namespace {

namespace arm = ethosn::driver_library;

constexpr int kTimeoutSeconds = 60;

// Stack 23.08 dropped the argument for the format. Overloads tell which is there, whatever a vendor's version says.
template <typename Allocator>
auto create_buffer(Allocator& allocator, uint32_t bytes, int) -> decltype(allocator.CreateBuffer(bytes)) {
    return allocator.CreateBuffer(bytes);
}

template <typename Allocator> arm::Buffer create_buffer(Allocator& allocator, uint32_t bytes, long) {
    using Format = decltype(allocator.CreateBuffer(bytes, {}).GetDataFormat());
    return allocator.CreateBuffer(bytes, Format::NHWC);
}

class DriverBuffer : public NpuBuffer {
  public:
    explicit DriverBuffer(arm::Buffer buffer) : buffer_(std::move(buffer)) {}

    int8_t* map() override {
        if (!mapped_)
            mapped_ = buffer_.Map();
        return reinterpret_cast<int8_t*>(mapped_);
    }

    // Map and Unmap are also what keeps the CPU's caches in step with the NPU.
    arm::Buffer* for_npu() {
        if (mapped_)
            buffer_.Unmap();
        mapped_ = nullptr;
        return &buffer_;
    }

  private:
    arm::Buffer buffer_;
    uint8_t* mapped_ = nullptr;
};

// With an SMMU, the kernel keys allocators by thread, and resets the NPU between inferences of two. It is never
// destroyed, so that a model can be closed at any time.
arm::ProcMemAllocator& process_allocator() {
    static auto* const allocator = new arm::ProcMemAllocator();
    return *allocator;
}

// Closing an inference that is still queued makes the kernel follow a null pointer. So the time limit is only for one
// that runs, whose closing resets the NPU, and one whose state is not known stays open.
void finish(arm::Inference* inference, const char* stage) {
    pollfd watched{inference->GetFileDescriptor(), POLLIN, 0};
    auto result = arm::InferenceResult::Scheduled;
    while (result == arm::InferenceResult::Scheduled) {
        int ready;
        do
            ready = poll(&watched, 1, 1000 * kTimeoutSeconds);
        while (ready < 0 && errno == EINTR);
        if (ready < 0 || read(watched.fd, &result, sizeof result) != ssize_t(sizeof result))
            fail(GF_ERROR_NPU, "cannot wait for stage %s: %s", stage, std::strerror(errno));
    }
    delete inference;
    if (result == arm::InferenceResult::Running)
        fail(GF_ERROR_NPU, "the NPU did not finish stage %s within %d s", stage, kTimeoutSeconds);
    if (result != arm::InferenceResult::Completed)
        fail(GF_ERROR_NPU, "the NPU failed on stage %s, with status %d", stage, int(result));
}

class DriverNpu : public Npu {
  public:
    DriverNpu(const gf_definition& definition, const Memory& content) : definition_(definition) {
        for (const Stage& stage : definition.stages) {
            networks_.push_back(process_allocator().CreateNetwork(content.at<char>(stage.compiled.network),
                                                                  stage.compiled.network_bytes));
            buffers_.reserve(size_t(stage.inputs.count + stage.outputs.count));
        }
    }

    std::unique_ptr<NpuBuffer> make_buffer(size_t bytes) override {
        return std::make_unique<DriverBuffer>(create_buffer(process_allocator(), uint32_t(bytes), 0));
    }

    std::unique_ptr<NpuBuffer> import_buffer(int dma_buf, size_t bytes) override {
        try {
            return std::make_unique<DriverBuffer>(process_allocator().ImportBuffer(dma_buf, uint32_t(bytes)));
        } catch (const std::runtime_error& error) {
            fail(GF_ERROR_NPU,
                 "the driver refused the dma-buf (%s); it imports only behind an SMMU, and gf_run_frame needs none",
                 error.what());
        }
    }

    void run(int index, const Ports& ports) override {
        const Stage& stage = definition_.stages[index];
        const Numbers &inputs = stage.compiled.input_buffers, &outputs = stage.compiled.output_buffers;
        buffers_.clear();
        for (const Numbers& side : {inputs, outputs})
            for (int64_t value : side)
                buffers_.push_back(static_cast<DriverBuffer&>(*ports[definition_.values[value].offset]).for_npu());
        finish(networks_[size_t(index)].ScheduleInference(buffers_.data(), uint32_t(inputs.count),
                                                          buffers_.data() + inputs.count, uint32_t(outputs.count)),
               stage.name);
    }

  private:
    const gf_definition& definition_;
    std::vector<arm::Network> networks_;
    std::vector<arm::Buffer*> buffers_;
};

} // namespace

const char* const kRunner = "driver";

std::unique_ptr<Npu> open_npu(const gf_definition& definition, const ModelFile& file) {
    for (const Stage& stage : definition.stages)
        compiled(stage);
    check_board(definition, arm::GetFirmwareAndHardwareCapabilities());
    return std::make_unique<DriverNpu>(definition, file.read(definition.compiled));
}

} // namespace graphfix
