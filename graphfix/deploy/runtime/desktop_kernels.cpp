#include "desktop_kernels.h"

#include "simd.h"

#include <algorithm>
#include <cmath>

namespace graphfix {
namespace {

using simd::Words;

constexpr int kPixels = 4, kFilters = 2 * simd::kLanes; // A tile of sums that stays in registers.
constexpr int kBatch = 32; // Pixels whose patches stay in the cache while the filters pass.

size_t round_up(int value, int multiple) { return size_t((value + multiple - 1) / multiple * multiple); }

size_t pixel_at(const Map& map, int y, int x) {
    return (size_t(y) * size_t(map.width) + size_t(x)) * size_t(map.channels);
}

// The input's index under a tap, or -1 in the padding.
int source_of(const Taps& taps, int position, int tap, int size) {
    const int at = position * taps.stride + tap * taps.dilation - taps.padding;
    if (taps.spread == 1)
        return at < 0 || at >= size ? -1 : at;
    return at < 0 || at % taps.spread || at / taps.spread >= size ? -1 : at / taps.spread;
}

// Calls `visit(tap, pixel)` for each tap of one output pixel that lies on the input.
template <typename Visit> void for_taps(const Operands& operands, int pixel, Visit visit) {
    const Layer& layer = operands.layer;
    const Map& input = layer.inputs[0];
    const int y = pixel / layer.output.width, x = pixel % layer.output.width;
    for (int row = 0; row < layer.rows.count; ++row)
        if (const int down = source_of(layer.rows, y, row, input.height); down >= 0)
            for (int column = 0; column < layer.columns.count; ++column)
                if (const int across = source_of(layer.columns, x, column, input.width); across >= 0)
                    visit(row * layer.columns.count + column, operands.inputs[0] + pixel_at(input, down, across));
}

void requantize(const Operands& operands, const int32_t* __restrict sums, int first, int count, int pixel) {
    const Layer& layer = operands.layer;
    const int32_t* __restrict biases = operands.array<int32_t>(1) + first;
    const float* __restrict scales = operands.array<float>(2) + first;
    int8_t* __restrict result = operands.output + pixel_at(layer.output, 0, pixel) + first;
    const int zero = layer.output.zero_point;
    const auto low = float(layer.low - zero), high = float(layer.high - zero);
    for (int index = 0; index < count; ++index) {
        const float scaled = float(int32_t(uint32_t(sums[index]) + uint32_t(biases[index]))) * scales[index];
        result[index] = int8_t(int(std::nearbyint(std::min(std::max(scaled, low), high))) + zero);
    }
}

// `filters` has two weights of each filter in turn, and then the next two.
void multiply(const int16_t* patches, const int16_t* filters, size_t length, int32_t (&sums)[kPixels][kFilters]) {
    Words tile[kPixels][2] = {};
    for (size_t index = 0; index < length; index += 2, filters += 2 * kFilters) {
        const auto first = simd::load<Words>(filters), second = simd::load<Words>(filters + kFilters);
        for (size_t pixel = 0; pixel < kPixels; ++pixel) {
            const Words pair = simd::load<uint32_t>(patches + pixel * length + index) + Words{};
            tile[pixel][0] += simd::pair_products(pair, first);
            tile[pixel][1] += simd::pair_products(pair, second);
        }
    }
    for (size_t pixel = 0; pixel < kPixels; ++pixel)
        for (size_t half = 0; half < 2; ++half)
            simd::store(sums[pixel] + half * simd::kLanes, tile[pixel][half]);
}

} // namespace

Convolution::Convolution(const Layer& layer, const Memory& arrays) {
    const int length = layer.rows.count * layer.columns.count * layer.inputs[0].channels;
    length_ = round_up(length, 2);
    weights_.resize(round_up(layer.output.channels, kFilters) * length_);
    patches_.resize(kBatch * length_);
    const int8_t* stored = arrays.at<int8_t>(size_t(layer.arrays[0]));
    for (size_t filter = 0; filter < size_t(layer.output.channels); ++filter) {
        int16_t* packed = &weights_[filter / kFilters * kFilters * length_ + filter % kFilters * 2];
        for (size_t index = 0; index < size_t(length); ++index)
            packed[index / 2 * 2 * kFilters + index % 2] = *stored++;
    }
}

void Convolution::run(const Operands& operands) {
    const Map &input = operands.layer.inputs[0], &output = operands.layer.output;
    const int channels = input.channels, zero = input.zero_point, pixels = output.height * output.width;
    for (int start = 0; start < pixels; start += kBatch) {
        const int count = std::min(kBatch, pixels - start);
        std::fill(patches_.begin(), patches_.end(), 0);
        for (int pixel = 0; pixel < count; ++pixel)
            for_taps(operands, start + pixel, [&](int tap, const int8_t* __restrict values) {
                int16_t* __restrict patch = &patches_[size_t(pixel) * length_ + size_t(tap * channels)];
                for (int channel = 0; channel < channels; ++channel)
                    patch[channel] = int16_t(values[channel] - zero);
            });
        for (int first = 0; first < output.channels; first += kFilters)
            for (int pixel = 0; pixel < count; pixel += kPixels) {
                int32_t sums[kPixels][kFilters];
                multiply(&patches_[size_t(pixel) * length_], &weights_[size_t(first) * length_], length_, sums);
                for (int row = 0; row < std::min(kPixels, count - pixel); ++row)
                    requantize(operands, sums[row], first, std::min(kFilters, output.channels - first),
                               start + pixel + row);
            }
    }
}

void depthwise(const Operands& operands, int32_t* __restrict sums) {
    const Map& output = operands.layer.output;
    const int channels = output.channels, zero = operands.layer.inputs[0].zero_point;
    for (int pixel = 0; pixel < output.height * output.width; ++pixel) {
        std::fill_n(sums, channels, 0);
        for_taps(operands, pixel, [&](int tap, const int8_t* __restrict values) {
            const int8_t* __restrict weights = operands.array<int8_t>(0) + tap * channels;
            for (int channel = 0; channel < channels; ++channel)
                sums[channel] += int16_t((values[channel] - zero) * weights[channel]);
        });
        requantize(operands, sums, 0, channels, pixel);
    }
}

static int32_t average(int32_t sum, int count, const Numbers& shift) {
    if (!shift.count)
        return (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
    return int32_t((sum + count / 2) * ((int64_t{1} << shift[0]) / count + 1) >> shift[0]);
}

void pool(const Operands& operands, int32_t* __restrict sums) {
    const Layer& layer = operands.layer;
    const bool is_max = layer.kind == Kind::MaxPool;
    const int channels = layer.output.channels;
    for (int pixel = 0; pixel < layer.output.height * layer.output.width; ++pixel) {
        std::fill_n(sums, channels, is_max ? -128 : 0);
        int count = 0;
        for_taps(operands, pixel, [&](int, const int8_t* __restrict values) {
            ++count;
            for (int channel = 0; channel < channels; ++channel)
                sums[channel] =
                    is_max ? std::max<int32_t>(sums[channel], values[channel]) : sums[channel] + values[channel];
        });
        int8_t* result = operands.output + pixel_at(layer.output, 0, pixel);
        for (int channel = 0; channel < channels; ++channel) {
            const int32_t sum = sums[channel];
            const int32_t value = is_max ? sum : average(sum, count, layer.shift);
            result[channel] = int8_t(std::clamp(value, layer.low, layer.high));
        }
    }
}

void resize(const Operands& operands) {
    const Map &input = operands.layer.inputs[0], &output = operands.layer.output;
    int8_t* result = operands.output;
    for (int y = 0; y < output.height; ++y)
        for (int x = 0; x < output.width; ++x) {
            const int32_t *rows = operands.array<int32_t>(0) + 3 * y, *columns = operands.array<int32_t>(1) + 3 * x;
            const auto along = [&](int row, int channel) {
                const int8_t* values = operands.inputs[0] + channel;
                return values[pixel_at(input, row, columns[0])] * (2048 - columns[2]) +
                       values[pixel_at(input, row, columns[1])] * columns[2];
            };
            for (int channel = 0; channel < output.channels; ++channel) {
                const int32_t sum = along(rows[0], channel) * (2048 - rows[2]) + along(rows[1], channel) * rows[2];
                *result++ = int8_t((sum + (1 << 21)) >> 22);
            }
        }
}

void paste(const Operands& operands) {
    const Layer& layer = operands.layer;
    const Map &input = layer.inputs[0], &output = layer.output;
    const int down = int(layer.shift[0]), across = int(layer.shift[1]), deep = int(layer.shift[2]);
    const int first = std::max(deep, 0), count = std::min(output.channels, input.channels + deep) - first;
    const int8_t* table = layer.arrays.count ? operands.array<int8_t>(0) + 128 : nullptr;
    for (int y = std::max(down, 0); y < std::min(output.height, input.height + down); ++y)
        for (int x = std::max(across, 0); x < std::min(output.width, input.width + across); ++x) {
            const int8_t* source = operands.inputs[0] + pixel_at(input, y - down, x - across) + (first - deep);
            int8_t* result = operands.output + pixel_at(output, y, x) + first;
            if (table)
                std::transform(source, source + count, result, [table](int8_t value) { return table[value]; });
            else
                std::copy_n(source, count, result);
        }
}

void combine(const Operands& operands) {
    const Map &left = operands.layer.inputs[0], &right = operands.layer.inputs[1], &output = operands.layer.output;
    const int8_t* table = operands.array<int8_t>(0) + 128 * 256 + 128;
    const int channels = output.channels, left_step = left.channels > 1, right_step = right.channels > 1;
    int8_t* result = operands.output;
    for (int y = 0; y < output.height; ++y)
        for (int x = 0; x < output.width; ++x) {
            const int8_t* a = operands.inputs[0] + pixel_at(left, y % left.height, x % left.width);
            const int8_t* b = operands.inputs[1] + pixel_at(right, y % right.height, x % right.width);
            for (int channel = 0; channel < channels; ++channel)
                *result++ = table[a[channel * left_step] * 256 + b[channel * right_step]];
        }
}

void depth_to_space(const Operands& operands) {
    const Map &input = operands.layer.inputs[0], &output = operands.layer.output;
    const int block = output.height / input.height;
    for (int y = 0; y < output.height; ++y)
        for (int x = 0; x < output.width; ++x) {
            const int first = (y % block * block + x % block) * output.channels;
            std::copy_n(operands.inputs[0] + pixel_at(input, y / block, x / block) + first, output.channels,
                        operands.output + pixel_at(output, y, x));
        }
}

} // namespace graphfix
