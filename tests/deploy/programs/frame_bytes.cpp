// Writes every kind of frame into every kind of input, and prints a checksum of each. It needs no model.
#include "colour.h"
#include "frame.h"

#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#define CHECK(condition)                                                                                               \
    if (!(condition))                                                                                                  \
    std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::_Exit(1)

using namespace graphfix;

namespace {

using Buffer = std::vector<uint8_t>;

// Exactly as large as it must be, so that the sanitizer sees any read outside it.
Buffer noise(int rows, int row_bytes, int gap) {
    static std::mt19937 random;
    Buffer bytes(size_t((rows - 1) * (row_bytes + gap) + row_bytes));
    for (uint8_t& byte : bytes)
        byte = uint8_t(random());
    return bytes;
}

struct Frame {
    Buffer first, second;
    gf_frame frame{};

    Frame(int format, int width, int height, int gap) {
        const int even = width + width % 2, rows[] = {3 * width, 3 * width, width, width, width, 2 * even, 2 * even};
        first = noise(height, rows[format], gap), second = noise((height + 1) / 2, even, gap);
        frame.format = format, frame.width = width, frame.height = height;
        frame.data = first.data(), frame.stride = size_t(rows[format] + gap);
        frame.chroma = second.data(), frame.chroma_stride = size_t(even + gap);
    }
};

struct Input {
    const Value value;
    gf_definition definition{};
    const Memory table{3 * 256};
    const size_t bytes;

    Input(const Image& image, Place place)
        : value{place, 0, GF_INT8, {}},
          bytes(size_t(image.width * image.height * image.channels / (image.is_nv12 ? 2 : 1))) {
        definition.values = {&value, 1}, definition.image = image;
        std::memcpy(table.at(0), noise(3, 256, 0).data(), 3 * 256);
    }

    Buffer written(FrameWriter& writer, const gf_frame& frame, uint8_t before) const {
        Buffer result(bytes, before);
        writer.write(checked(&frame), {result.data(), GF_INT8, {}});
        return result;
    }

    // Neither earlier frames nor what the input held may leave a trace.
    void check_as_new(FrameWriter& writer, const gf_frame& frame) const {
        FrameWriter fresh(definition, table);
        CHECK(written(writer, frame, 0) == written(fresh, frame, 255));
    }
};

void print_checksums(const Input& input) {
    static const int sizes[][2] = {{1, 1},  {2, 3},   {5, 2},   {7, 40},   {15, 9},  {16, 16},
                                   {17, 5}, {45, 19}, {90, 38}, {135, 57}, {201, 3}, {1001, 7}};
    static const float regions[][4] = {{1.5f, 0.25f, 30, 11}, {-20, -9, 9, 9}, {-50, -50, -9, -9}};
    FrameWriter writer(input.definition, input.table);
    for (const auto& [width, height] : sizes)
        for (const float* region : {static_cast<const float*>(nullptr), regions[0], regions[1], regions[2]})
            for (int format = GF_RGB; format <= GF_UYVY; ++format) {
                Frame given(format, width, height, (width + format) % 3);
                given.frame.region = region;
                input.check_as_new(writer, given.frame);
                for (int colours = 0; colours < (format < GF_NV12 ? 1 : 4); ++colours) {
                    given.frame.matrix = colours / 2, given.frame.range = colours % 2;
                    const Buffer bytes = input.written(writer, given.frame, 0);
                    uint32_t checksum = 0;
                    for (uint8_t byte : bytes)
                        checksum = checksum * 16777619 + byte;
                    std::printf("%dx%d format %d colours %d: %u\n", width, height, format, colours, checksum);
                }
            }
    Frame widest(GF_RGB, GF_MAX_FRAME_SIDE, 2, 0);
    input.check_as_new(writer, widest.frame);
    // From one to the next, only the offset changes, or the scale, or at last the frame's width.
    static const float moving[][4] = {{4, 0, 12, 0}, {0, 0, 8, 0}, {0, 0, 16, 0}};
    for (const float* region : moving) {
        widest.frame.region = region;
        input.check_as_new(writer, widest.frame);
    }
    widest.frame.width = 9;
    input.check_as_new(writer, widest.frame);
}

void check_both_directions(const Colours& standard) {
    const auto [to_rgb] = standard.to_rgb();
    const auto [to_yuv] = standard.to_yuv();
    for (int row = 0; row < 3; ++row)
        for (int column = 0; column < 3; ++column) {
            double sum = 0;
            for (int index = 0; index < 3; ++index)
                sum += to_rgb[row][index] * to_yuv[index][column];
            CHECK(std::abs(sum - (row == column)) < 1e-12);
        }
}

} // namespace

int main() {
    for (int index = 0; index < 4; ++index)
        check_both_directions(colours(index / 2, index % 2));
    static const float ones[] = {1, 1, 1}, lows[] = {-128, -128, -128};
    static const float gains[] = {0.5f, 1.37f, 1e8f}, offsets[] = {-60, -170.3f, -1e10f};
    for (Fit fit : {Fit::Letterbox, Fit::Stretch, Fit::Crop})
        for (int channels : {1, 3}) {
            print_checksums(
                {{0, 45, 19, channels, fit, false, {ones, 3}, {lows, 3}, 0, false, false, 0, 0}, Place::Port});
            print_checksums(
                {{0, 64, 9, channels, fit, true, {gains, 3}, {offsets, 3}, 0, false, false, 0, 0}, Place::Port});
            print_checksums({{0, 3, 5, channels, fit, true, {}, {}, 0, true, false, 0, 0}, Place::Workspace});
        }
    print_checksums(
        {{0, 48, 8, 3, Fit::Letterbox, false, {}, {}, 0, false, true, GF_BT709, GF_FULL_RANGE}, Place::Port});
}
