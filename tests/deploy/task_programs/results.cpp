// Reads masks, maps and text from odd frames, under the sanitizers, into memory that is exactly as large as it must be.
#include "gf_enlarger.h"
#include "gf_reader.h"
#include "gf_segmenter.h"
#include "gf_semantic.h"

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define CHECK(condition)                                                                                               \
    if (!(condition))                                                                                                  \
    std::fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, gf_last_error()), std::_Exit(1)

extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                                         void (*)(const volatile void*));

namespace {

thread_local long allocations = 0; // A model's workers may still be starting.
long masks = 0;

template <typename Call> void allocates_nothing(Call call) {
    const long before = allocations;
    CHECK(call() == GF_OK && allocations == before && before > 0);
}

template <typename Read> void read_pixels(Read read) {
    gf_map map;
    allocates_nothing([&] { return read(nullptr, 0, &map); });
    if (!map.bytes)
        return;
    std::vector<uint8_t> pixels(map.bytes);
    CHECK(read(pixels.data(), pixels.size() - 1, &map) == GF_ERROR_ARGUMENT);
    allocates_nothing([&] { return read(pixels.data(), pixels.size(), &map); });
}

void read_results(gf_model* model) {
    const gf_object* objects;
    gf_text text;
    int count;
    if (std::string(gf_task(model)) == "text")
        return allocates_nothing([&] { return gf_read_text(model, &text); });
    if (!gf_can_detect(model))
        return read_pixels(
            [&](uint8_t* pixels, size_t bytes, gf_map* map) { return gf_read_map(model, pixels, bytes, map); });
    allocates_nothing([&] { return gf_detect(model, 0, 0.7f, &objects, &count); });
    for (int index = 0; index < count; index += 9, ++masks)
        read_pixels(
            [&](uint8_t* pixels, size_t bytes, gf_map* map) { return gf_read_mask(model, index, pixels, bytes, map); });
}

} // namespace

int main() {
    __sanitizer_install_malloc_and_free_hooks([](const volatile void*, size_t) { ++allocations; },
                                              [](const volatile void*) {});
    const std::pair<const gf_definition*, const char*> models[] = {{&gf_segmenter_definition, "segmenter.gfm"},
                                                                   {&gf_semantic_definition, "semantic.gfm"},
                                                                   {&gf_enlarger_definition, "enlarger.gfm"},
                                                                   {&gf_reader_definition, "reader.gfm"}};
    const int sizes[][2] = {{1, 1}, {3, 5}, {1, 255}, {201, 119}, {GF_MAX_FRAME_SIDE, 3}};
    static const float regions[][4] = {{-50, -50, -9, -9}, {20, 20, 20, 20}, {-1e30f, 0, 1e30f, 1}, {30, 30, 999, 99}};
    for (const auto& [definition, path] : models) {
        gf_model* model;
        CHECK(gf_open(definition, path, &model) == GF_OK);
        CHECK(gf_read_map(model, nullptr, 0, nullptr) == GF_ERROR_ARGUMENT && gf_read_text(model, nullptr) != GF_OK);
        for (size_t index = 0; index < std::size(sizes) + std::size(regions); ++index) {
            const bool is_whole = index < std::size(sizes);
            const auto& [width, height] = sizes[is_whole ? index : 3];
            std::vector<uint8_t> bytes;
            for (int pixel = 0; pixel < width * height; ++pixel)
                bytes.push_back(uint8_t((pixel % width / 40 + pixel / width / 40) % 2 * 200));
            const float* region = is_whole ? nullptr : regions[index - std::size(sizes)];
            const gf_frame frame{GF_GREY, width, height, bytes.data(), 0, nullptr, 0, region, 0, 0};
            allocates_nothing([&] { return gf_run_frame(model, &frame); });
            read_results(model);
        }
        gf_close(model);
    }
    CHECK(masks > 50 && !gf_task(nullptr));
    std::puts("passed");
}
