#include "values.h"

#include <algorithm>

namespace graphfix {

Values::Values(const gf_definition& definition, const Memory& constants, Npu& npu)
    : definition_(definition), workspace_(definition.workspace_bytes), varying_(definition.varying_bytes) {
    for (int64_t bytes : definition.port_bytes)
        ports_.push_back(buffers_.emplace_back(npu.make_buffer(size_t(bytes))).get());
    outputs_.resize(ports_.size());
    for (const Stage& stage : definition.stages)
        for (int64_t value : stage.outputs) {
            const size_t port = definition.values[value].offset;
            outputs_[port] = std::make_unique<Output>(*ports_[port], size_t(definition.port_bytes[int64_t(port)]));
        }
    for (const Value& value : definition.values) {
        void* data = nullptr;
        if (value.place == Place::Constants)
            data = constants.at(value.offset);
        else if (value.place == Place::Workspace)
            data = workspace_.at(value.offset);
        tensors_.push_back({data, value.type, Shape::of(value.shape)});
    }
}

void Values::clear() {
    varying_used_ = 0;
    for (size_t port = 0; port < ports_.size(); ++port) {
        ports_[port] = buffers_[port].get();
        if (outputs_[port])
            outputs_[port]->forget();
    }
}

void Values::run(const Program& program) {
    for (const Step& step : program.steps) {
        Call call(*this, step);
        step.run(call);
    }
}

const Tensor& Values::operator[](int64_t index) {
    const Value& value = definition_.values[index];
    Tensor& tensor = tensors_[size_t(index)];
    if (value.place == Place::Port)
        tensor.data = outputs_[value.offset] ? outputs_[value.offset]->whole() : ports_[value.offset]->map();
    return tensor;
}

void* Values::take(int64_t count, size_t element_bytes) {
    const size_t start = (varying_used_ + kAlignment - 1) / kAlignment * kAlignment, limit = definition_.varying_bytes;
    if (start > limit || size_t(count) > (limit - start) / element_bytes)
        fail(GF_ERROR_MODEL, "the tensors whose sizes vary need more than the %zu bytes set aside for them", limit);
    varying_used_ = start + size_t(count) * element_bytes;
    return varying_.at(start);
}

void* Call::argument(int index) {
    return values_[index < input_count() ? step_.inputs[index] : step_.outputs[index - input_count()]].data;
}

const Tensor& Call::output(int index, const Shape& shape) {
    const int64_t value = step_.outputs[index];
    Tensor& tensor = values_.tensors_[size_t(value)];
    if (values_.definition_.values[value].place == Place::Varying) {
        tensor.data = values_.take(shape.count(), element_bytes(tensor.type));
        tensor.shape = shape;
    } else if (!std::equal(shape.begin(), shape.end(), tensor.shape.begin(), tensor.shape.end())) {
        fail(GF_ERROR_MODEL, "an operator's result does not have the shape that the model declares");
    }
    return values_[value];
}

} // namespace graphfix
