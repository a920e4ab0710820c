// Where a frame lies in a model's input. It follows graphfix.Preprocess.
#pragma once

#include "definition.h"

#include <algorithm>
#include <cmath>

namespace graphfix {

// Along one axis: input = frame * scale + offset.
struct Axis {
    double scale, offset;
    int frame_size;

    double in_frame(double input) const { return (input - offset) / scale; }
};

struct Placement {
    Axis x, y;
    float region[4]; // What was asked for, in the frame's pixels.
};

inline Placement whole_input(const Image& image) {
    return {{1, 0, image.width}, {1, 0, image.height}, {0, 0, float(image.width), float(image.height)}};
}

inline Placement place(const gf_frame& frame, const Image& image) {
    const double width = image.width, height = image.height;
    if (const float* box = frame.region) {
        const double scale =
            std::min(width / std::max(double(box[2]) - box[0], 1.0), height / std::max(double(box[3]) - box[1], 1.0));
        return {{scale, (width - (double(box[0]) + box[2]) * scale) / 2, frame.width},
                {scale, (height - (double(box[1]) + box[3]) * scale) / 2, frame.height},
                {box[0], box[1], box[2], box[3]}};
    }
    constexpr double kCropFraction = 0.875;
    const double across = width / frame.width, down = height / frame.height;
    const double ratio = image.fit == Fit::Crop ? std::max(across, down) / kCropFraction : std::min(across, down);
    const auto axis = [&](double input_size, int frame_size) {
        const double size = image.fit == Fit::Stretch ? input_size : std::max(1.0, std::nearbyint(frame_size * ratio));
        return Axis{size / frame_size, std::floor((input_size - size) / 2), frame_size};
    };
    return {axis(width, frame.width), axis(height, frame.height), {0, 0, float(frame.width), float(frame.height)}};
}

} // namespace graphfix
