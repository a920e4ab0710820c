// Uses the demo's library rightly and wrongly, under the sanitizers. Usage: misuse MODEL.gfm SCRATCH_FILE
#include "gf_demo.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <vector>

#define CHECK(condition)                                                                                               \
    if (!(condition))                                                                                                  \
    std::fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, gf_last_error()), std::_Exit(1)

extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                                         void (*)(const volatile void*));

namespace {

long allocations = 0;
const gf_object* objects;
int count;

bool fails(gf_status status, gf_status expected, const char* words) {
    return status == expected && std::strstr(gf_last_error(), words);
}

// Exactly as large as it must be, so that the sanitizer sees any read past it.
struct Frame {
    std::vector<uint8_t> bytes;
    gf_frame frame{};

    Frame(int format, int width, int height, int gap = 0) {
        const int chroma_row = width + width % 2;
        const int row = format >= GF_YUYV ? 2 * chroma_row : width * (format <= GF_BGR ? 3 : 1), stride = row + gap;
        int size = (height - 1) * stride + row;
        if (format == GF_NV12 || format == GF_NV21)
            size = height * stride + (height - 1) / 2 * std::max(stride, chroma_row) + chroma_row;
        for (int index = 0; index < size; ++index)
            bytes.push_back(uint8_t(index / 37 * 53));
        bytes.shrink_to_fit();
        frame = {format, width, height, bytes.data(), size_t(gap ? stride : 0), nullptr, 0, nullptr, 0, 0};
    }
};

void open_bad_files(const char* path, const char* scratch) {
    std::ifstream source(path, std::ios::binary);
    std::vector<char> content((std::istreambuf_iterator<char>(source)), {});
    gf_model* model;
    const auto refuses = [&](size_t bytes, const char* words) {
        std::ofstream(scratch, std::ios::binary).write(content.data(), std::streamsize(bytes));
        return fails(gf_open(&gf_demo_definition, scratch, &model), GF_ERROR_FILE, words) && !model;
    };
    for (size_t bytes : {size_t(0), size_t(5), size_t(64), content.size() / 2, content.size() - 1})
        CHECK(refuses(bytes, "cut short"));
    content[70] ^= 1;
    CHECK(refuses(content.size(), "damaged"));
    content[8] = 2;
    CHECK(refuses(content.size(), "format version 2"));
    CHECK(fails(gf_open(&gf_demo_definition, "missing.gfm", &model), GF_ERROR_FILE, "cannot read missing.gfm"));
    CHECK(fails(gf_open(&gf_demo_definition, ".", &model), GF_ERROR_FILE, "not a file"));
    CHECK(fails(gf_open(&gf_demo_definition, nullptr, &model), GF_ERROR_ARGUMENT, "`path` is null"));
    CHECK(fails(gf_open(nullptr, path, &model), GF_ERROR_ARGUMENT, "`definition` is null"));
    CHECK(fails(gf_open(&gf_demo_definition, path, nullptr), GF_ERROR_ARGUMENT, "`model` is null"));
}

void give_bad_arguments(gf_model* model) {
    const Frame good(GF_RGB, 8, 8);
    const auto refuses = [&](auto spoil, const char* words) {
        gf_frame frame = good.frame;
        spoil(frame);
        return fails(gf_run_frame(model, &frame), GF_ERROR_ARGUMENT, words);
    };
    static const float backwards[] = {5, 5, 1, 9}, undefined[] = {0, 0, NAN, 1};
    CHECK(refuses([](gf_frame& frame) { frame.data = nullptr; }, "null"));
    CHECK(refuses([](gf_frame& frame) { frame.width = 0; }, "0x8"));
    CHECK(refuses([](gf_frame& frame) { frame.height = -1; }, "8x-1"));
    CHECK(refuses([](gf_frame& frame) { frame.width = GF_MAX_FRAME_SIDE + 1; }, "from 1 to 32768"));
    CHECK(refuses([](gf_frame& frame) { frame.stride = 23; }, "stride of 23"));
    CHECK(refuses([](gf_frame& frame) { frame.stride = size_t(-24); }, "stride"));
    CHECK(refuses([](gf_frame& frame) { frame.format = 7; }, "7 is not a gf_format"));
    CHECK(refuses([](gf_frame& frame) { frame.matrix = 2; }, "matrix is 2; it must be GF_BT601 or GF_BT709"));
    CHECK(refuses([](gf_frame& frame) { frame.range = -1; }, "range is -1; it must be GF_VIDEO_RANGE or"));
    CHECK(refuses([](gf_frame& frame) { frame.format = GF_YUYV, frame.width = 7, frame.stride = 14; }, "rows of 16"));
    CHECK(refuses([](gf_frame& frame) { frame.format = GF_NV21, frame.chroma_stride = 7; }, "rows of 8"));
    CHECK(refuses([](gf_frame& frame) { frame.region = backwards; }, "region"));
    CHECK(refuses([](gf_frame& frame) { frame.region = undefined; }, "region"));
    CHECK(gf_run_frame(model, nullptr) == GF_ERROR_ARGUMENT && gf_run_frame(nullptr, &good.frame) == GF_ERROR_ARGUMENT);

    gf_tensor tensor;
    CHECK(fails(gf_detect(model, 0.5f, 0.7f, &objects, &count), GF_ERROR_ORDER, "no finished run") && !count);
    CHECK(fails(gf_wait(model), GF_ERROR_ORDER, "no run is in flight"));
    CHECK(gf_input(model, 1, &tensor) == GF_ERROR_ARGUMENT && gf_input(model, 0, &tensor) == GF_OK);
    CHECK(fails(gf_run_tensors(model, &tensor, 1), GF_ERROR_ARGUMENT, "bytes, not 0"));
    CHECK(fails(gf_run_tensors(model, &tensor, 2), GF_ERROR_ARGUMENT, "1 inputs, not 2"));
    CHECK(gf_run_tensors(model, nullptr, 1) == GF_ERROR_ARGUMENT);
    const std::vector<float> nans(tensor.bytes / 4, NAN);
    tensor.data = nans.data();
    CHECK(gf_run_tensors(model, &tensor, 1) == GF_OK);
    CHECK(gf_output(model, -1, &tensor) == GF_ERROR_ARGUMENT && gf_output(model, 0, nullptr) == GF_ERROR_ARGUMENT);
    CHECK(gf_detect(model, NAN, 0.7f, &objects, &count) == GF_ERROR_ARGUMENT);
    CHECK(gf_detect(model, 0.5f, 0.7f, nullptr, &count) == GF_ERROR_ARGUMENT);
    CHECK(!gf_class_name(model, -1) && !gf_class_name(nullptr, 0) && !gf_output_count(nullptr));
    gf_close(nullptr);
}

void run_odd_frames(gf_model* model) {
    const int sizes[][2] = {{1, 1}, {3, 5}, {127, 1}, {1, 255}, {641, 359}, {GF_MAX_FRAME_SIDE, 3}};
    for (int format = GF_RGB; format <= GF_UYVY; ++format)
        for (const auto& [width, height] : sizes) {
            Frame odd(format, width, height, height % 5 ? 0 : 7);
            const long before = allocations;
            CHECK(gf_run_frame(model, &odd.frame) == GF_OK && gf_detect(model, 0, 0.7f, &objects, &count) == GF_OK);
            CHECK(allocations == before);
            for (int index = 0; index < count; ++index)
                CHECK(objects[index].box[0] >= 0 && objects[index].box[3] <= float(height));
        }
    static const float regions[][4] = {{-50, -50, -9, -9}, {20, 20, 20, 20}, {-1e30f, 0, 1e30f, 1}, {30, 30, 99, 99}};
    Frame odd(GF_NV12, 33, 35);
    for (const float* region : regions) {
        odd.frame.region = region;
        CHECK(gf_run_frame(model, &odd.frame) == GF_OK && gf_detect(model, 0, 0.7f, &objects, &count) == GF_OK);
    }
}

// A number that differs between any two frames' outputs.
double fingerprint(gf_model* model) {
    gf_tensor output;
    CHECK(gf_detect(model, 0, 0.7f, &objects, &count) == GF_OK && count > 0 && gf_output(model, 0, &output) == GF_OK);
    double total = objects[0].score;
    for (size_t index = 0; index < output.bytes / 4; ++index)
        total += static_cast<const float*>(output.data)[index];
    return total;
}

void keep_two_in_flight(gf_model* model) {
    const Frame frames[] = {{GF_RGB, 99, 77}, {GF_NV12, 200, 120}, {GF_GREY, 64, 128}};
    const long before = allocations;
    double alone[3];
    for (int index = 0; index < 3; ++index) {
        CHECK(gf_run_frame(model, &frames[index].frame) == GF_OK);
        alone[index] = fingerprint(model);
    }
    CHECK(gf_submit_frame(model, &frames[0].frame) == GF_OK);
    for (int index = 0; index < 5; ++index) {
        CHECK(gf_submit_frame(model, &frames[(index + 1) % 3].frame) == GF_OK && gf_wait(model) == GF_OK);
        CHECK(fingerprint(model) == alone[index % 3] && alone[index % 3] != alone[(index + 1) % 3]);
    }
    CHECK(before > 0 && allocations == before);

    CHECK(fails(gf_run_frame(model, &frames[0].frame), GF_ERROR_ORDER, "in flight"));
    CHECK(gf_self_check(model) == GF_ERROR_ORDER && gf_submit_frame(model, &frames[0].frame) == GF_OK);
    CHECK(fails(gf_submit_frame(model, &frames[0].frame), GF_ERROR_ORDER, "2 runs"));
}

void keep_tags_in_order(const char* path) {
    gf_model* model;
    for (const gf_options wrong : {gf_options{-1, nullptr, 0}, {17, nullptr, 0}, {0, nullptr, -1}})
        CHECK(gf_open_with(&gf_demo_definition, path, &wrong, &model) == GF_ERROR_ARGUMENT && !model);
    const gf_options three{3, "/dev/ignored", 1};
    CHECK(gf_open_with(&gf_demo_definition, path, &three, &model) == GF_OK);
    const Frame frames[] = {{GF_RGB, 99, 77}, {GF_GREY, 64, 128}};
    double alone[2];
    for (uint64_t index = 0; index < 2; ++index) {
        CHECK(gf_set_tag(model, 7 + index) == GF_OK && gf_run_frame(model, &frames[index].frame) == GF_OK);
        CHECK(gf_tag(model) == 7 + index);
        alone[index] = fingerprint(model);
    }
    for (uint64_t index = 0; index < 6; ++index) {
        if (index >= 3) {
            CHECK(fails(gf_submit_frame(model, &frames[0].frame), GF_ERROR_ORDER, "3 runs") && gf_wait(model) == GF_OK);
            CHECK(gf_tag(model) == ~(index - 3) && fingerprint(model) == alone[(index - 3) % 2]);
        }
        CHECK(gf_set_tag(model, ~index) == GF_OK && gf_submit_frame(model, &frames[index % 2].frame) == GF_OK);
    }
    gf_close(model);
    CHECK(gf_set_tag(nullptr, 1) == GF_ERROR_ARGUMENT && gf_tag(nullptr) == 0);
}

} // namespace

int main(int, char** argv) {
    __sanitizer_install_malloc_and_free_hooks(
        [](const volatile void*, size_t) { __sync_fetch_and_add(&allocations, 1); }, [](const volatile void*) {});
    open_bad_files(argv[1], argv[2]);
    gf_model* model;
    CHECK(gf_open(&gf_demo_definition, argv[1], &model) == GF_OK && gf_self_check(model) == GF_OK);
    give_bad_arguments(model);
    run_odd_frames(model);
    keep_two_in_flight(model);
    gf_close(model); // With two runs in flight.
    keep_tags_in_order(argv[1]);
    std::puts("passed");
}
