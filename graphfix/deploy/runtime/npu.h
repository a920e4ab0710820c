// The NPU. One of npu_desktop.cpp, npu_tvm.cpp and npu_driver.cpp implements it.
#pragma once

#include "failure.h"
#include "model_file.h"
#include "turns.h"

#include <functional>
#include <vector>

namespace graphfix {

class NpuBuffer {
  public:
    virtual ~NpuBuffer() = default;

    // For the CPU to read or write, until a stage next uses the buffer.
    virtual int8_t* map() = 0;
    virtual void unmap() {}
};

class PlainBuffer : public NpuBuffer {
  public:
    explicit PlainBuffer(size_t bytes) : memory_(bytes) {}

    int8_t* map() override { return memory_.at<int8_t>(0); }

  private:
    Memory memory_;
};

// As `gf_definition::port_bytes` lists them.
using Ports = std::vector<NpuBuffer*>;

class Npu {
  public:
    virtual ~Npu() = default;

    virtual std::unique_ptr<NpuBuffer> make_buffer(size_t bytes) { return std::make_unique<PlainBuffer>(bytes); }

    virtual std::unique_ptr<NpuBuffer> import_buffer(int dma_buf, size_t bytes) = 0;

    // Returns when the stage is done, with its cycles if they are known. The caller holds a turn.
    virtual uint64_t run(int stage, const Ports& ports) = 0;

    virtual Turns& turns() { return one_at_a_time_; }

  private:
    Turns one_at_a_time_{1};
};

extern const char* const kRunner;
using ReadPart = std::function<Memory(const Part&)>;
std::unique_ptr<Npu> open_npu(const gf_definition& definition, const ReadPart& read, const gf_options& options);

inline const Compiled& compiled(const Stage& stage) {
    if (!stage.compiled.function)
        fail(GF_ERROR_UNSUPPORTED, "stage %s was not compiled for an Ethos-N; compile the build, and deploy it again",
             stage.name);
    return stage.compiled;
}

} // namespace graphfix
