// Checks the NPU against the build's simulation, as `graphfix compare` does.
#pragma once

#include "values.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

namespace graphfix {

constexpr int kPercentile = 99;

// As far as can be from the right byte, so that an output which nothing writes cannot pass.
inline int8_t unlike(int8_t expected) { return int8_t(expected ^ -128); }

inline void check_output(const Stage& stage, int index, const Tensor& output, const int8_t* expected) {
    const int8_t* found = output.as<int8_t>();
    const size_t count = output.bytes();
    size_t untouched = 0, counts[256] = {};
    int64_t total = 0, signed_total = 0;
    for (size_t at = 0; at < count; ++at) {
        const int difference = found[at] - expected[at];
        untouched += found[at] == unlike(expected[at]);
        total += std::abs(difference);
        signed_total += difference;
        ++counts[std::abs(difference)];
    }
    if (untouched == count)
        fail(GF_ERROR_SELF_CHECK,
             "stage %s did not write its output %d: the runtime skipped the NPU, as TVM's does if it was built "
             "without USE_ETHOSN_HW",
             stage.name, index);
    int percentile = 0;
    for (size_t within = counts[0]; 100 * within < kPercentile * count;)
        within += counts[++percentile];
    const float mean = float(total) / float(count), signed_mean = float(signed_total) / float(count);
    const Tolerance& most = stage.tolerances[index];
    if (mean > most.mean || std::abs(signed_mean) > most.signed_mean || float(percentile) > most.percentile)
        fail(GF_ERROR_SELF_CHECK,
             "output %d of stage %s differs from the simulation by %.1f steps on average, %+.1f with their signs, and "
             "%d at the 99th percentile, where %.1f, %.1f and %.0f are allowed",
             index, stage.name, double(mean), double(signed_mean), percentile, double(most.mean),
             double(most.signed_mean), double(most.percentile));
}

// A sum that is too low would hide objects. It is judged by the NPU's own scores, since it magnifies their differences.
inline void check_sum(const Stage& stage, const SumCheck& sum, Values& values) {
    const Tensor &sums = values[stage.outputs[sum.output]], &scores = values[stage.outputs[sum.scores]];
    for (size_t pixel = 0; pixel < sums.bytes(); ++pixel) {
        int steps = 0;
        for (int64_t channel : sum.channels)
            steps += std::max(scores.as<int8_t>()[int64_t(pixel) * scores.shape[3] + channel] - sum.floor, 0);
        if (sums.as<int8_t>()[pixel] < least_sum(steps, sum.gain))
            fail(GF_ERROR_SELF_CHECK, "output %d of stage %s is less than the sum of the scores in output %d",
                 sum.output, stage.name, sum.scores);
    }
}

inline void check_stages(const gf_definition& definition, const Memory& samples, Npu& npu, Values& values) {
    for (int index = 0; index < definition.stages.count; ++index) {
        const Stage& stage = definition.stages[index];
        const auto sample = [&](int port) { return samples.at<int8_t>(size_t(stage.samples[port])); };
        const auto bytes = [&](int64_t value) {
            return definition.port_bytes[int64_t(definition.values[value].offset)];
        };
        for (int port = 0; port < stage.inputs.count; ++port)
            std::copy_n(sample(port), bytes(stage.inputs[port]), values.buffer(stage.inputs[port]).map());
        for (int port = 0; port < stage.outputs.count; ++port) {
            const int8_t* expected = sample(stage.inputs.count + port);
            const int64_t value = stage.outputs[port];
            std::transform(expected, expected + bytes(value), values.buffer(value).map(), unlike);
        }
        const std::lock_guard turn(npu.turns());
        npu.run(index, values.ports());
        for (int port = 0; port < stage.outputs.count; ++port)
            check_output(stage, port, values[stage.outputs[port]], sample(stage.inputs.count + port));
        for (const SumCheck& sum : stage.sums)
            check_sum(stage, sum, values);
    }
}

} // namespace graphfix
