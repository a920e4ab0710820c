// Fills a port that takes the two planes of an NV12 frame.
#pragma once

#include "colour.h"
#include "definition.h"
#include "stream.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace graphfix {

class Nv12Writer {
  public:
    explicit Nv12Writer(const Image& image)
        : image_(image), width_(size_t(image.width)), height_(size_t(image.height)), above_(3 * width_), row_(width_) {
        const Colours own = colours(image.matrix, image.range);
        const auto [matrix] = own.to_yuv();
        for (int plane = 0; plane < 3; ++plane) {
            double offset = (plane ? Colours::kNoChroma : own.black) + 0.5;
            for (int colour = 0; colour < 3; ++colour) {
                weights_[plane][colour] = int(std::lrint(matrix[plane][colour] * kOne));
                offset += 128 * matrix[plane][colour];
            }
            weights_[plane][3] = int(std::lrint(offset * kOne));
        }
    }

    // False unless the frame is already what the port takes.
    bool copy(const gf_frame& frame, int8_t* port) const {
        if (frame.format != GF_NV12 || frame.width != image_.width || frame.height != image_.height || frame.region ||
            image_.fit == Fit::Crop || frame.matrix != image_.matrix || frame.range != image_.range)
            return false;
        for (size_t y = 0; y < height_ * 3 / 2; ++y) {
            const uint8_t* row =
                y < height_ ? frame.data + y * frame.stride : frame.chroma + (y - height_) * frame.chroma_stride;
            stream(port + y * width_, reinterpret_cast<const int8_t*>(row), width_);
        }
        return true;
    }

    // Rows of RGB levels less 128, in order.
    void store(size_t y, const int8_t* __restrict rgb, int8_t* port) {
        int8_t* __restrict row = row_.data();
        const int8_t* __restrict above = above_.data();
        const auto [luma, u, v] = weights_;
        for (size_t x = 0, width = width_; x < width; ++x)
            row[x] = sample<1>(luma, rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2]);
        stream(port + y * width_, row, width_);
        if (y % 2 == 0) {
            std::copy_n(rgb, 3 * width_, above_.begin());
            return;
        }
        const auto sum = [&](size_t at) { return above[at] + above[at + 3] + rgb[at] + rgb[at + 3]; };
        for (size_t x = 0, width = width_; x < width; x += 2) {
            const int red = sum(3 * x), green = sum(3 * x + 1), blue = sum(3 * x + 2);
            row[x] = sample<4>(u, red, green, blue);
            row[x + 1] = sample<4>(v, red, green, blue);
        }
        stream(port + (height_ + y / 2) * width_, row, width_);
    }

  private:
    static constexpr int kOne = 1 << 16;
    using Weights = std::array<int, 4>; // For red, green and blue, and then an offset.

    // From the sums over so many pixels.
    template <int kPixels> static int8_t sample(const Weights& weights, int red, int green, int blue) {
        const int total = weights[0] * red + weights[1] * green + weights[2] * blue + weights[3] * kPixels;
        return int8_t(std::min(unsigned(total) / (kPixels * kOne), 255u));
    }

    const Image& image_;
    const size_t width_, height_;
    std::array<Weights, 3> weights_;
    std::vector<int8_t> above_, row_;
};

} // namespace graphfix
