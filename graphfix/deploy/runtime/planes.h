// Where each format keeps its samples.
#pragma once

#include "failure.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace graphfix {

// Samples that are resized together: a pixel's colours, its luma, or its U and V.
struct Plane {
    const uint8_t* data;
    size_t stride;
    int cell_bytes;       // A cell is a pixel, or the pixels that share their chroma.
    int x_shift, y_shift; // From pixels to cells.
    int samples;
    std::array<int, 3> places; // Each sample's byte in its cell, in the order that they are wanted.

    const uint8_t* row(int y) const { return data + size_t(y >> y_shift) * stride; }
    int cell(int x) const { return (x >> x_shift) * cell_bytes; }
    int row_bytes(int width) const { return cell(width - 1) + cell_bytes; }
};

inline bool is_yuv(const gf_frame& frame) { return frame.format >= GF_NV12; }
inline bool has_two_planes(const gf_frame& frame) { return frame.format == GF_NV12 || frame.format == GF_NV21; }

// The luma of YUV. Of the other formats, three colours in the order asked for.
inline Plane main_plane(const gf_frame& frame, bool as_bgr) {
    if (frame.format == GF_RGB || frame.format == GF_BGR) {
        const int first = as_bgr == (frame.format == GF_BGR) ? 0 : 2;
        return {frame.data, frame.stride, 3, 0, 0, 3, {first, 1, 2 - first}};
    }
    if (frame.format == GF_GREY)
        return {frame.data, frame.stride, 1, 0, 0, 3, {0, 0, 0}};
    return {frame.data, frame.stride, has_two_planes(frame) ? 1 : 2, 0, 0, 1, {frame.format == GF_UYVY}};
}

// U and then V.
inline Plane chroma_plane(const gf_frame& frame) {
    if (has_two_planes(frame)) {
        const int u = frame.format == GF_NV21;
        return {frame.chroma, frame.chroma_stride, 2, 1, 1, 2, {u, 1 - u}};
    }
    const int u = frame.format == GF_YUYV;
    return {frame.data, frame.stride, 4, 1, 0, 2, {u, u + 2}};
}

// The frame with its defaults filled in. Refuses one that makes no sense.
inline gf_frame checked(const gf_frame* given) {
    constexpr size_t kLongestStride = size_t(1) << 30;
    if (!given || !given->data)
        fail(GF_ERROR_ARGUMENT, "the frame, or its data, is null");
    gf_frame frame = *given;
    if (frame.format < GF_RGB || frame.format > GF_UYVY)
        fail(GF_ERROR_ARGUMENT, "%d is not a gf_format", frame.format);
    if (frame.matrix != GF_BT601 && frame.matrix != GF_BT709)
        fail(GF_ERROR_ARGUMENT, "the frame's matrix is %d; it must be GF_BT601 or GF_BT709", frame.matrix);
    if (frame.range != GF_VIDEO_RANGE && frame.range != GF_FULL_RANGE)
        fail(GF_ERROR_ARGUMENT, "the frame's range is %d; it must be GF_VIDEO_RANGE or GF_FULL_RANGE", frame.range);
    if (std::min(frame.width, frame.height) < 1 || std::max(frame.width, frame.height) > GF_MAX_FRAME_SIDE)
        fail(GF_ERROR_ARGUMENT, "the frame is %dx%d; each side must be from 1 to %d", frame.width, frame.height,
             GF_MAX_FRAME_SIDE);
    const auto settle = [&](size_t& stride, size_t usual, const Plane& plane) {
        const auto row = size_t(plane.row_bytes(frame.width));
        stride = stride ? stride : std::max(usual, row);
        if (stride < row || stride > kLongestStride)
            fail(GF_ERROR_ARGUMENT, "a stride of %zu bytes does not fit rows of %zu", stride, row);
    };
    // A packed row of odd width ends in a whole cell of chroma.
    const bool is_packed = is_yuv(frame) && !has_two_planes(frame);
    settle(frame.stride, 0, is_packed ? chroma_plane(frame) : main_plane(frame, false));
    if (has_two_planes(frame)) {
        settle(frame.chroma_stride, frame.stride, chroma_plane(frame));
        frame.chroma = frame.chroma ? frame.chroma : frame.data + frame.stride * size_t(frame.height);
    }
    if (const float* box = frame.region)
        if (!std::all_of(box, box + 4, [](float side) { return std::isfinite(side); }) || box[2] < box[0] ||
            box[3] < box[1])
            fail(GF_ERROR_ARGUMENT, "the region must be finite, with x1 <= x2 and y1 <= y2");
    return frame;
}

} // namespace graphfix
