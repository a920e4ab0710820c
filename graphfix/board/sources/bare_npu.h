// The runner's NPU, with no model on it.
#pragma once

#include "npu.h"

inline std::unique_ptr<graphfix::Npu> bare_npu(const gf_options& options) {
    static const gf_definition empty{};
    return graphfix::open_npu(empty, [](const graphfix::Part&) { return graphfix::Memory(0); }, options);
}
