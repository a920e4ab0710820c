// The step that runs attention's heads, with the best kernel that this processor has.
#include "attention.h"

#include "operators.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

namespace graphfix {
namespace {

bool has_dot_products() {
#ifdef __aarch64__
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512dq");
#endif
}

} // namespace

void onnx::Attention(Call& call) {
    using attention::kMostQueries, attention::padded;
    enum { kQuery, kKey, kValue, kOffsets, kScales, kBias };
    const Numbers& sizes = call.attributes;
    attention::Head head{};
    head.queries = int(sizes[1]), head.keys = int(sizes[2]), head.depth = int(sizes[3]), head.channels = int(sizes[4]);
    head.query_zero = int(sizes[5]);
    const float* scales = call.input(kScales).as<float>();
    head.to_logit = scales[0], head.gain = scales[1], head.offset = scales[2];

    const int64_t keys = padded(head.keys), depth = padded(head.depth), channels = padded(head.channels);
    head.packed_queries = call.scratch<int16_t>(kMostQueries * depth);
    head.packed_keys = call.scratch<int16_t>(keys * depth);
    head.packed_values = call.scratch<int16_t>(keys * channels);
    head.weights = call.scratch<int16_t>(kMostQueries * keys);
    head.key_terms = call.scratch<int32_t>(keys);
    head.logits = call.scratch<float>(kMostQueries * keys);
    head.sums = call.scratch<float>(kMostQueries * channels);
    // The NPU's memory may be uncached, so it is written once, in order.
    const int64_t bytes = sizes[0] * head.queries * head.channels;
    int8_t* result = call.scratch<int8_t>(bytes);

    const int32_t* offsets = call.input(kOffsets).as<int32_t>();
    const auto next = [&](auto& matrix, auto* data, int rows, int columns) {
        matrix = {data, offsets, offsets + rows};
        offsets += rows + columns;
    };
    for (int64_t index = 0; index < sizes[0]; ++index) {
        next(head.query, call.input(kQuery).as<int8_t>(), head.queries, head.depth);
        next(head.key, call.input(kKey).as<int8_t>(), head.keys, head.depth);
        next(head.value, call.input(kValue).as<int8_t>(), head.keys, head.channels);
        next(head.result, result, head.queries, head.channels);
        if (call.has(kBias))
            head.bias =
                call.input(kBias).as<float>() + sizes[6 + index] * head.keys * padded(head.queries, kMostQueries);
        has_dot_products() ? attention::with_bytes(head) : attention::with_shorts(head);
    }
    std::memcpy(call.argument(call.input_count()), result, size_t(bytes));
}

} // namespace graphfix
