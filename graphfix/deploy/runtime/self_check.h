// Checks the NPU against the build's simulation, with the default tolerances of `graphfix compare`.
#pragma once

#include "values.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace graphfix {

constexpr int kMeanSteps = 6, kMaxSteps = 32;

// As far as can be from the right byte, so that an output which nothing writes cannot pass.
inline int8_t unlike(int8_t expected) { return int8_t(expected ^ -128); }

inline void check_output(const Stage& stage, int index, const Tensor& output, const int8_t* expected) {
    const int8_t* found = output.as<int8_t>();
    const size_t count = output.bytes();
    size_t untouched = 0, total = 0;
    int largest = 0;
    for (size_t at = 0; at < count; ++at) {
        const int difference = std::abs(found[at] - expected[at]);
        untouched += found[at] == unlike(expected[at]);
        total += size_t(difference);
        largest = std::max(largest, difference);
    }
    if (untouched == count)
        fail(GF_ERROR_SELF_CHECK,
             "stage %s did not write its output %d: the runtime skipped the NPU, as TVM's does if it was built "
             "without USE_ETHOSN_HW",
             stage.name, index);
    if (total > kMeanSteps * count || largest > kMaxSteps)
        fail(GF_ERROR_SELF_CHECK,
             "output %d of stage %s differs from the simulation by %.1f steps on average and %d at most, where %d and "
             "%d are allowed; `graphfix selftest` can find the layer",
             index, stage.name, double(total) / double(count), largest, kMeanSteps, kMaxSteps);
}

inline void check_stages(const gf_definition& definition, const Memory& samples, Npu& npu, Values& values) {
    for (int index = 0; index < definition.stages.count; ++index) {
        const Stage& stage = definition.stages[index];
        const auto sample = [&](int port) { return samples.at<int8_t>(size_t(stage.samples[port])); };
        for (int port = 0; port < stage.inputs.count; ++port) {
            const Tensor& input = values[stage.inputs[port]];
            std::memcpy(input.data, sample(port), input.bytes());
        }
        for (int port = 0; port < stage.outputs.count; ++port) {
            const Tensor& output = values[stage.outputs[port]];
            const int8_t* expected = sample(stage.inputs.count + port);
            std::transform(expected, expected + output.bytes(), output.as<int8_t>(), unlike);
        }
        npu.run(index, values.ports());
        for (int port = 0; port < stage.outputs.count; ++port)
            check_output(stage, port, values[stage.outputs[port]], sample(stage.inputs.count + port));
    }
}

} // namespace graphfix
