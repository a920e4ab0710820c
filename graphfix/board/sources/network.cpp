// Runs one network of the self-test, through the runner that the model itself goes through.
#include "request.h"
#include "tensor.h"

#include "npu.h"

#include <cstring>

using namespace graphfix;

namespace {

Numbers all_of(const std::vector<int64_t>& numbers) { return {numbers.data(), int(numbers.size())}; }

// The payload is the compiled module, and then the inputs. Returns the outputs, one after the other.
std::vector<int8_t> outputs_of(Request& request, const gf_options& options) {
    const std::string function = request.word();
    const size_t module_bytes = size_t(request.number()), network = size_t(request.number());
    const size_t network_bytes = size_t(request.number());
    const auto arguments = request.list(), inputs = request.list(), outputs = request.list();
    std::vector<std::vector<int64_t>> shapes(inputs.size() + outputs.size());
    std::vector<Value> values;
    for (auto& shape : shapes)
        values.push_back({Place::Port, values.size(), GF_INT8, all_of(shape = request.list())});

    Stage stage{};
    stage.name = "npu";
    stage.inputs = all_of(inputs);
    stage.outputs = all_of(outputs);
    stage.compiled = {function.c_str(), 0, module_bytes, all_of(arguments), network, network_bytes, stage.inputs,
                      stage.outputs};
    gf_definition definition{};
    definition.values = {values.data(), int(values.size())};
    definition.stages = {&stage, 1};
    const auto read = [&](const Part&) {
        Memory module(module_bytes);
        std::memcpy(module.at(0), request.payload.data(), module_bytes);
        return module;
    };
    const auto npu = open_npu(definition, read, options);

    const auto bytes_of = [&](size_t port) { return size_t(Shape::of(values[port].shape).count()); };
    std::vector<std::unique_ptr<NpuBuffer>> buffers;
    Ports ports;
    for (size_t port = 0, offset = module_bytes; port < values.size(); offset += bytes_of(port++)) {
        ports.push_back(buffers.emplace_back(npu->make_buffer(bytes_of(port))).get());
        if (port < inputs.size())
            std::memcpy(ports[port]->map(), &request.payload[offset], bytes_of(port));
        else
            std::memset(ports[port]->map(), 0, bytes_of(port));
    }
    const std::lock_guard turn(npu->turns());
    npu->run(0, ports);
    std::vector<int8_t> results;
    for (size_t port = inputs.size(); port < ports.size(); ++port)
        results.insert(results.end(), ports[port]->map(), ports[port]->map() + bytes_of(port));
    return results;
}

} // namespace

void answer_network(Request& request, const gf_options& options) {
    std::vector<int8_t> results;
    Failure failure;
    try {
        results = outputs_of(request, options);
    } catch (...) { // That the NPU fails on this network is an answer too.
        failure = caught();
    }
    request.start_reply();
    fputs("\"problem\": ", stdout);
    print_string(failure.message);
    fputs(", ", stdout);
    request.end_reply(results.data(), results.size());
}
