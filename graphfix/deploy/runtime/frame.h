// Turns a camera frame into a model's input: resizing, padding, colour conversion and quantization, a row at a time.
#pragma once

#include "resize.h"
#include "tensor.h"

#include <vector>

namespace graphfix {

class Nv12Writer;

class FrameWriter {
  public:
    FrameWriter(const gf_definition& definition, const Memory& constants);
    ~FrameWriter();

    Placement write(const gf_frame& frame, const Tensor& input);

  private:
    void quantize(int8_t* levels, int count) const;
    void store_row(const Tensor& input, int y, const int8_t* row) const;

    const Image& image_;
    const uint8_t* table_;             // Null if the input is a port.
    std::unique_ptr<Nv12Writer> nv12_; // Null unless that port takes NV12.
    Resizer main_, chroma_;
    // Rows hold levels less 128 until they are quantized. That is all that a table needs, and that most ports do.
    bool is_quantized_ = false;
    std::vector<float> gains_, offsets_; // For each sample of kSparePixels.
    std::vector<int8_t> padding_, row_, colours_;
};

} // namespace graphfix
