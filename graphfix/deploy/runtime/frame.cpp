#include "frame.h"

#include "simd.h"

namespace graphfix {
namespace {

using namespace simd;

constexpr float kPadLevel = 114;
constexpr int kSpare = 32; // Vectors read and write this far past a row, at most.
constexpr size_t kLongestRow = 3 * size_t(GF_MAX_FRAME_SIDE) + kSpare;
constexpr size_t kLongestStride = size_t(1) << 30;

constexpr int samples_in_pixel(int format) { return format == GF_RGB || format == GF_BGR ? 3 : 1; }

// The two pixels of the frame around one of the input, as OpenCV's bilinear resize has them.
struct Tap {
    bool is_inside;
    int low;
    float weight;
};

Tap tap(const Axis& axis, int index) {
    const double centre = axis.in_frame(index + 0.5), position = std::clamp(centre - 0.5, 0.0, axis.frame_size - 1.0);
    return {centre >= 0 && centre <= axis.frame_size, int(position), float(position - int(position))};
}

void blend(const uint8_t* __restrict upper, const uint8_t* __restrict lower, float weight, int first, int last,
           uint16_t* __restrict result) {
    const auto below = uint16_t(std::lrint(weight * 256)), above = uint16_t(256 - below);
    for (int index = first; index < last; ++index)
        result[index] = uint16_t(upper[index] * above + lower[index] * below);
    std::fill_n(result + last, 4, 0); // The right tap of the frame's last column, whose weight is zero.
}

// Calls `add(pixel, weight)` for a triangle that widens as the frame shrinks, as Pillow's. The weights sum to 1.
template <typename Add> void for_smooth_taps(const Axis& axis, int index, Add add) {
    const double centre = axis.in_frame(index + 0.5), reach = std::max(1.0, 1 / axis.scale);
    const int first = std::clamp(int(centre - reach + 0.5), 0, axis.frame_size - 1);
    const int last = std::clamp(int(centre + reach + 0.5), first + 1, axis.frame_size);
    const auto height = [&](int pixel) { return std::max(1e-9, 1 - std::abs(pixel + 0.5 - centre) / reach); };
    double total = 0;
    for (int pixel = first; pixel < last; ++pixel)
        total += height(pixel);
    for (int pixel = first; pixel < last; ++pixel)
        add(pixel, float(height(pixel) / total));
}

Floats between(Floats left, Floats right, Floats weight) { return multiply_add(right - left, weight, left); }

} // namespace

gf_frame checked(const gf_frame* given) {
    if (!given || !given->data)
        fail(GF_ERROR_ARGUMENT, "the frame, or its data, is null");
    gf_frame frame = *given;
    if (frame.format < GF_RGB || frame.format > GF_NV12)
        fail(GF_ERROR_ARGUMENT, "%d is not a gf_format", frame.format);
    if (std::min(frame.width, frame.height) < 1 || std::max(frame.width, frame.height) > GF_MAX_FRAME_SIDE)
        fail(GF_ERROR_ARGUMENT, "the frame is %dx%d; each side must be from 1 to %d", frame.width, frame.height,
             GF_MAX_FRAME_SIDE);
    const auto settle = [](size_t& stride, size_t usual, size_t row) {
        stride = stride ? stride : std::max(usual, row);
        if (stride < row || stride > kLongestStride)
            fail(GF_ERROR_ARGUMENT, "a stride of %zu bytes does not fit rows of %zu", stride, row);
    };
    settle(frame.stride, 0, size_t(frame.width * samples_in_pixel(frame.format)));
    if (frame.format == GF_NV12) {
        settle(frame.chroma_stride, frame.stride, size_t(frame.width + frame.width % 2));
        frame.chroma = frame.chroma ? frame.chroma : frame.data + frame.stride * size_t(frame.height);
    }
    if (const float* box = frame.region)
        if (!std::all_of(box, box + 4, [](float side) { return std::isfinite(side); }) || box[2] < box[0] ||
            box[3] < box[1])
            fail(GF_ERROR_ARGUMENT, "the region must be finite, with x1 <= x2 and y1 <= y2");
    return frame;
}

FrameWriter::FrameWriter(const gf_definition& definition, const Memory& constants)
    : image_(definition.image),
      table_(definition.values[image_.value].place == Place::Port ? nullptr : constants.at(image_.table)),
      taps_(size_t(image_.width + kSpare)), chroma_taps_(taps_), weights_(taps_.size()), chroma_weights_(weights_),
      samples_(2 * (kLongestRow + 3 * taps_.size())), chroma_samples_(2 * (kLongestRow + 2 * taps_.size())),
      sums_(4 * kLongestRow), row_(3 * taps_.size()) {
    for (int channel = 0; channel < image_.channels; ++channel) {
        // For a table, the row holds levels less 128, so that one clamp serves both.
        gain_[channel] = table_ ? 1 : image_.gain[channel];
        offset_[channel] = table_ ? -128 : image_.offset[channel];
        const Floats level = multiply_add(all(kPadLevel), all(gain_[channel]), all(offset_[channel]));
        padding_[channel] = uint8_t(nearest(clamp(level, -128, 127))[0]);
    }
}

Placement FrameWriter::write(const gf_frame& frame, const Tensor& input) {
    const Placement placement = place(frame, image_);
    if (frame.format == GF_RGB)
        write_rows<GF_RGB>(frame, placement, input);
    else if (frame.format == GF_BGR)
        write_rows<GF_BGR>(frame, placement, input);
    else if (frame.format == GF_GREY)
        write_rows<GF_GREY>(frame, placement, input);
    else
        write_rows<GF_NV12>(frame, placement, input);
    return placement;
}

template <gf_format kFormat>
void FrameWriter::write_rows(const gf_frame& frame, const Placement& placement, const Tensor& input) {
    constexpr int kSamples = samples_in_pixel(kFormat);
    const bool is_smooth = image_.fit == Fit::Crop && !frame.region;
    Range columns{image_.width, 0}, read{frame.width, 0};
    for (int x = 0; x < image_.width; ++x) {
        // `smooth_row` leaves one sample for each column.
        const Tap at = is_smooth ? Tap{true, x, 0} : tap(placement.x, x);
        if (!at.is_inside)
            continue;
        columns = {std::min(columns.first, x), x + 1};
        read = {std::min(read.first, at.low), std::min(at.low + 2, frame.width)};
        taps_[size_t(x)] = at.low * kSamples;
        weights_[size_t(x)] = at.weight;
        chroma_taps_[size_t(x)] = is_smooth ? 2 * x : at.low / 2 * 2;
        chroma_weights_[size_t(x)] = at.low % 2 ? at.weight : 0;
    }
    if (columns.last) { // The last vector's spare lanes read what the last column reads.
        std::fill_n(taps_.begin() + columns.last, kLanes, taps_[size_t(columns.last - 1)]);
        std::fill_n(chroma_taps_.begin() + columns.last, kLanes, chroma_taps_[size_t(columns.last - 1)]);
    }

    bool is_padding = true;
    pad({0, image_.width});
    for (int y = 0; y < image_.height; ++y) {
        const Tap at = tap(placement.y, y);
        if (columns.last && (at.is_inside || is_smooth)) {
            const auto upper = size_t(at.low), lower = size_t(std::min(at.low + 1, frame.height - 1));
            if (is_smooth) {
                smooth_row<kFormat>(frame, placement, y);
            } else {
                blend(frame.data + upper * frame.stride, frame.data + lower * frame.stride, at.weight,
                      read.first * kSamples, read.last * kSamples, samples_.at<uint16_t>(0));
                if (kFormat == GF_NV12)
                    blend(frame.chroma + upper / 2 * frame.chroma_stride,
                          frame.chroma + lower / 2 * frame.chroma_stride, at.weight, read.first / 2 * 2,
                          read.last + read.last % 2, chroma_samples_.at<uint16_t>(0));
            }
            image_.channels == 3 ? resample_row<kFormat, 3>(columns) : resample_row<kFormat, 1>(columns);
            pad({columns.last, std::min(columns.last + kSpare, image_.width)});
            is_padding = false;
        } else if (!is_padding) {
            pad(columns);
            is_padding = true;
        }
        store_row(input, y);
    }
}

template <gf_format kFormat, int kChannels> void FrameWriter::resample_row(Range columns) {
    // Copies, since a store of bytes could change a member for all that the compiler knows.
    const uint16_t *samples = samples_.at<uint16_t>(0), *chroma = chroma_samples_.at<uint16_t>(0);
    const int32_t *taps = taps_.data(), *chroma_taps = chroma_taps_.data();
    const float *weights = weights_.data(), *chroma_weights = chroma_weights_.data();
    uint8_t* row = row_.data();
    const int red_at = image_.is_bgr ? kChannels - 1 : 0, blue_at = kChannels - 1 - red_at, green_at = kChannels / 2;
    const float gain[] = {gain_[red_at], gain_[green_at], gain_[blue_at]};
    const float offset[] = {offset_[red_at], offset_[green_at], offset_[blue_at]};
    const auto quantized = [&](Floats level, int colour) {
        return nearest(clamp(multiply_add(level, all(gain[colour]), all(offset[colour])), -128, 127)) & 255;
    };
    constexpr float kLevel = 1.0f / 256;

    for (int x = columns.first; x < columns.last; x += kLanes) {
        const auto weight = load<Floats>(weights + x);
        const Words first = gather(samples, taps + x);
        Floats red, green, blue;
        if constexpr (kFormat == GF_GREY) {
            red = green = blue = between(low_halves(first), high_halves(first), weight) * kLevel;
        } else if constexpr (kFormat == GF_NV12) {
            const Words left = gather(chroma, chroma_taps + x), right = gather(chroma + 2, chroma_taps + x);
            const auto chroma_weight = load<Floats>(chroma_weights + x);
            const Floats luma = between(low_halves(first), high_halves(first), weight);
            const Floats y = clamp(multiply_add(luma, all(1.164f * kLevel), all(-1.164f * 16)), 0, 512);
            const Floats u = between(low_halves(left), low_halves(right), chroma_weight) - 128.0f * 256;
            const Floats v = between(high_halves(left), high_halves(right), chroma_weight) - 128.0f * 256;
            red = clamp(multiply_add(v, all(1.596f * kLevel), y), 0, 255);
            green = clamp(multiply_add(u, all(-0.391f * kLevel), multiply_add(v, all(-0.813f * kLevel), y)), 0, 255);
            blue = clamp(multiply_add(u, all(2.018f * kLevel), y), 0, 255);
        } else {
            const Words second = gather(samples + 2, taps + x), third = gather(samples + 4, taps + x);
            red = between(low_halves(first), high_halves(second), weight) * kLevel;
            green = between(high_halves(first), low_halves(third), weight) * kLevel;
            blue = between(low_halves(second), high_halves(third), weight) * kLevel;
            if (kFormat == GF_BGR)
                std::swap(red, blue);
        }
        red = rounded(red), green = rounded(green), blue = rounded(blue);
        if constexpr (kChannels == 3)
            store_low_bytes<3>(row + 3 * x, quantized(red, 0) << (8 * red_at) | quantized(green, 1) << 8 |
                                                quantized(blue, 2) << (8 * blue_at));
        else
            store_low_bytes<1>(row + x, quantized(rounded(red * 0.299f + green * 0.587f + blue * 0.114f), 0));
    }
}

template <gf_format kFormat> void FrameWriter::smooth_row(const gf_frame& frame, const Placement& placement, int y) {
    const auto smooth_plane = [&](const uint8_t* plane, size_t stride, int samples, int shift, uint16_t* result) {
        const int count = ((frame.width + shift) >> shift) * samples;
        float* sums = sums_.at<float>(0);
        std::fill_n(sums, count, 0.0f);
        for_smooth_taps(placement.y, y, [&](int row, float weight) {
            const uint8_t* source = plane + size_t(row >> shift) * stride;
            for (int index = 0; index < count; ++index)
                sums[index] += source[index] * weight;
        });
        for (int x = 0; x < image_.width; ++x) {
            float pixel[3] = {};
            for_smooth_taps(placement.x, x, [&](int column, float weight) {
                for (int sample = 0; sample < samples; ++sample)
                    pixel[sample] += sums[(column >> shift) * samples + sample] * weight;
            });
            for (int sample = 0; sample < samples; ++sample)
                *result++ = uint16_t(pixel[sample] * 256 + 0.5f);
        }
        std::fill_n(result, 4, 0);
    };
    smooth_plane(frame.data, frame.stride, samples_in_pixel(kFormat), 0, samples_.at<uint16_t>(0));
    if (kFormat == GF_NV12)
        smooth_plane(frame.chroma, frame.chroma_stride, 2, 1, chroma_samples_.at<uint16_t>(0));
}

void FrameWriter::pad(Range columns) {
    for (int x = columns.first; x < columns.last; ++x)
        std::copy_n(padding_, image_.channels, row_.begin() + x * image_.channels);
}

void FrameWriter::store_row(const Tensor& input, int y) const {
    const auto width = size_t(image_.width), height = size_t(image_.height), channels = size_t(image_.channels);
    if (!table_) {
        std::memcpy(input.as<uint8_t>() + size_t(y) * width * channels, row_.data(), width * channels);
        return;
    }
    const size_t bytes = element_bytes(input.type);
    for (size_t x = 0; x < width; ++x)
        for (size_t channel = 0; channel < channels; ++channel) {
            const size_t pixel = size_t(y) * width + x, level = row_[x * channels + channel] ^ 128u;
            const size_t index = image_.is_planar ? channel * height * width + pixel : pixel * channels + channel;
            std::memcpy(input.as<uint8_t>() + index * bytes, table_ + (channel * 256 + level) * bytes, bytes);
        }
}

} // namespace graphfix
