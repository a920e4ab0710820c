// Runs the demo through TVM's runtime, whose mock NPU gives the bytes of some files as its outputs.
// Usage: tvm_mock MODEL.gfm (FILE HEIGHT WIDTH CHANNELS)... Writes the model's first output to standard output.
#include "gf_demo.h"

#include <tvm/runtime/c_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

// For the next inference only.
void give_outputs(char** words) {
    std::vector<TVMValue> outputs;
    for (; *words; words += 4) {
        const int64_t shape[] = {1, std::atoi(words[1]), std::atoi(words[2]), std::atoi(words[3])};
        TVMArrayHandle array;
        TVMArrayAlloc(shape, 4, kDLInt, 8, 1, kDLCPU, 0, &array);
        if (!std::fread(array->data, size_t(shape[1] * shape[2] * shape[3]), 1, std::fopen(words[0], "rb")))
            std::exit(2);
        outputs.emplace_back().v_handle = array;
    }
    std::vector<int> codes(outputs.size(), kTVMDLTensorHandle);
    TVMFunctionHandle setter;
    TVMValue result;
    int code;
    TVMFuncGetGlobal("relay.ethos-n.test.infra.inference_result", &setter);
    TVMFuncCall(setter, outputs.data(), codes.data(), int(codes.size()), &result, &code);
}

void check(gf_status status) {
    if (status != GF_OK) {
        std::fputs(gf_last_error(), stderr);
        std::_Exit(1);
    }
}

} // namespace

int main(int, char** argv) {
    gf_model* model;
    check(gf_open(&gf_demo_definition, argv[1], &model));
    give_outputs(argv + 2);
    check(gf_self_check(model));
    give_outputs(argv + 2);
    const uint8_t pixel = 0;
    const gf_frame frame{GF_GREY, 1, 1, &pixel, 0, nullptr, 0, nullptr, 0, 0};
    check(gf_run_frame(model, &frame));
    gf_tensor output;
    check(gf_output(model, 0, &output));
    std::fwrite(output.data, 1, output.bytes, stdout);
    gf_close(model);
}
