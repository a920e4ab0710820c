// Turns a camera frame into a model's input: resizing, padding, colour conversion and quantization, a row at a time.
#pragma once

#include "memory.h"
#include "placement.h"
#include "tensor.h"

#include <vector>

namespace graphfix {

// The frame with its defaults filled in. Refuses one that makes no sense.
gf_frame checked(const gf_frame* frame);

class FrameWriter {
  public:
    FrameWriter(const gf_definition& definition, const Memory& constants);

    Placement write(const gf_frame& frame, const Tensor& input);

  private:
    struct Range {
        int first, last; // `last` is outside it.
    };

    template <gf_format kFormat>
    void write_rows(const gf_frame& frame, const Placement& placement, const Tensor& input);
    template <gf_format kFormat, int kChannels> void resample_row(Range columns);
    template <gf_format kFormat> void smooth_row(const gf_frame& frame, const Placement& placement, int y);
    void pad(Range columns);
    void store_row(const Tensor& input, int y) const;

    const Image& image_;
    const uint8_t* table_; // Null if the input is a port.
    float gain_[3], offset_[3];
    uint8_t padding_[3];
    // For each column of the input, the offset of its left tap in each plane, and the weight of its right tap.
    std::vector<int32_t> taps_, chroma_taps_;
    std::vector<float> weights_, chroma_weights_;
    // One row of each plane, blended from the frame's rows. A level of the frame is 256 here.
    Memory samples_, chroma_samples_, sums_;
    std::vector<uint8_t> row_;
};

} // namespace graphfix
