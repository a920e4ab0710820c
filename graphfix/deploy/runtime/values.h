// The tensors of one run, and the CPU's steps over them.
#pragma once

#include "output.h"
#include "tensor.h"

// What a model's code calls in the runtime, which may be another shared library, and exports only `gf_` names.
#define GF_FOR_MODELS(name) __asm__("gf_internal_" #name) __attribute__((visibility("default")))

namespace graphfix {

class Values {
  public:
    Values(const gf_definition& definition, const Memory& constants, Npu& npu);

    // Forgets what the NPU gave, any buffer that was lent, and the tensors whose sizes vary.
    void clear();
    void run(const Program& program);
    // An output of the NPU is read whole.
    const Tensor& operator[](int64_t value);
    Output& output(int64_t value) { return *outputs_[definition_.values[value].offset]; }
    NpuBuffer& buffer(int64_t value) { return *ports_[definition_.values[value].offset]; }
    // In place of that input's own buffer.
    void lend(int64_t value, NpuBuffer& buffer) { ports_[definition_.values[value].offset] = &buffer; }
    const Ports& ports() const { return ports_; }

  private:
    friend class Call;
    void* take(int64_t count, size_t element_bytes);

    const gf_definition& definition_;
    Memory workspace_, varying_;
    size_t varying_used_ = 0;
    std::vector<std::unique_ptr<NpuBuffer>> buffers_;
    Ports ports_;
    std::vector<std::unique_ptr<Output>> outputs_; // Null for the other ports.
    std::vector<Tensor> tensors_;
};

// What a step sees.
class Call {
  public:
    Call(Values& values, const Step& step) : attributes(step.attributes), values_(values), step_(step) {}

    int input_count() const { return step_.inputs.count; }
    int output_count() const { return step_.outputs.count; }
    bool has(int input) const { return input < input_count() && step_.inputs[input] != kNone; }
    const Tensor& input(int index) { return values_[step_.inputs[index]]; }
    // Gives the output its shape, and a place if it has none.
    const Tensor& output(int index, const Shape& shape);
    template <typename T> T* scratch(int64_t count) { return static_cast<T*>(values_.take(count, sizeof(T))); }

    // For a kernel: its inputs, and then its outputs.
    void* argument(int index) GF_FOR_MODELS(kernel_argument);

    const Numbers& attributes;

  private:
    Values& values_;
    const Step& step_;
};

} // namespace graphfix
