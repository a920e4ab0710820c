// The NPU through TVM 0.18's runtime. It gets the Ethos-N module of mod.so as bytes, so one file serves any CPU.
#include "board.h"
#include "dma_buf.h"

#include <dmlc/memory_io.h>
#include <tvm/runtime/c_runtime_api.h>

// Arm's Driver Library comes with TVM's runtime, if that was built for a board.
namespace ethosn::driver_library {
[[gnu::weak]] std::vector<char> GetFirmwareAndHardwareCapabilities();
}

namespace graphfix {
namespace {

// Empty with no NPU to ask. TVM then fails or skips by itself.
std::vector<char> capabilities() {
    const auto ask = ethosn::driver_library::GetFirmwareAndHardwareCapabilities;
    try {
        return ask ? ask() : std::vector<char>();
    } catch (const std::exception&) {
        return {};
    }
}

void check(int result, const char* action) {
    if (result != 0)
        fail(GF_ERROR_NPU, "TVM cannot %s: %s", action, TVMGetLastError());
}

using Handle = std::unique_ptr<void, int (*)(void*)>;

class Function {
  public:
    Function(const gf_definition& definition, const Compiled& stage, const Memory& content) {
        TVMFunctionHandle found = nullptr;
        check(TVMFuncGetGlobal("runtime.module.loadbinary_ethos-n", &found), "look for its Ethos-N module");
        if (!found)
            fail(GF_ERROR_NPU, "this TVM runtime was built without USE_ETHOSN");
        const Handle loader(found, TVMFuncFree);
        dmlc::MemoryFixedSizeStream stream(content.at(stage.module), stage.module_bytes);
        TVMValue argument, result;
        argument.v_handle = static_cast<dmlc::Stream*>(&stream);
        int code = kTVMOpaqueHandle, result_code;
        check(TVMFuncCall(found, &argument, &code, 1, &result, &result_code), "load a compiled stage");
        module_.reset(result.v_handle);
        check(TVMModGetFunction(module_.get(), stage.function, 0, &found), "find a stage's function");
        if (!found)
            fail(GF_ERROR_NPU, "the compiled stage has no function %s", stage.function);
        function_.reset(found);

        for (int64_t index : stage.arguments) {
            const Value& value = definition.values[index];
            auto* shape = const_cast<int64_t*>(value.shape.items);
            tensors_.push_back({nullptr, {kDLCPU, 0}, value.shape.count, {kDLInt, 8, 1}, shape, nullptr, 0});
            ports_.push_back(value.offset);
        }
        arguments_.resize(tensors_.size());
        codes_.resize(tensors_.size(), kTVMDLTensorHandle);
    }

    void call(const Ports& ports) {
        for (size_t index = 0; index < tensors_.size(); ++index) {
            tensors_[index].data = ports[ports_[index]]->map();
            arguments_[index].v_handle = &tensors_[index];
        }
        TVMValue result;
        int result_code;
        check(TVMFuncCall(function_.get(), arguments_.data(), codes_.data(), int(codes_.size()), &result, &result_code),
              "run a stage");
    }

  private:
    Handle module_{nullptr, TVMModFree}, function_{nullptr, TVMFuncFree};
    std::vector<DLTensor> tensors_;
    std::vector<size_t> ports_;
    std::vector<TVMValue> arguments_;
    std::vector<int> codes_;
};

class TvmNpu : public Npu {
  public:
    TvmNpu(const gf_definition& definition, const Memory& content) {
        for (const Stage& stage : definition.stages)
            functions_.emplace_back(definition, compiled(stage), content);
    }

    std::unique_ptr<NpuBuffer> import_buffer(int dma_buf, size_t bytes) override {
        return std::make_unique<CopiedDmaBuf>(dma_buf, bytes);
    }

    uint64_t run(int stage, const Ports& ports) override {
        functions_[size_t(stage)].call(ports);
        return 0;
    }

  private:
    std::vector<Function> functions_;
};

} // namespace

const char* const kRunner = "tvm";

std::unique_ptr<Npu> open_npu(const gf_definition& definition, const ReadPart& read, const gf_options& options) {
    if (options.device || options.timeout_ms)
        fail(GF_ERROR_UNSUPPORTED, "TVM's runtime has no choice of device or timeout; use the driver's runner");
    check_board(definition, capabilities());
    return std::make_unique<TvmNpu>(definition, read(definition.compiled));
}

} // namespace graphfix
