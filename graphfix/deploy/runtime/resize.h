// Resizes one plane of a frame, a row at a time.
#pragma once

#include "memory.h"
#include "placement.h"
#include "planes.h"

namespace graphfix {

// A resized sample is (level - 128) * kLevel, as int16.
constexpr int kLevel = 256;
// Loops over a row may run on for this many pixels past its end.
constexpr int kSparePixels = 32;

struct Range {
    int first, last; // `last` is outside it.

    int size() const { return last - first; }
};

// Along an axis of the input with `size` pixels, those that show the frame.
Range shown(const Axis& axis, int size);

class Resizer {
  public:
    explicit Resizer(int input_width);

    // Bilinear as in OpenCV, or smooth as in Pillow. Smoothing is for a frame that covers the input.
    void start(const Plane& plane, const Placement& placement, bool is_smooth);
    // The samples of the `shown` columns in a row of the input, pixel by pixel.
    const int16_t* row(int y);

  private:
    // 16 bytes of a row of the frame, and the first of the up to 8 samples that they make.
    struct Window {
        int byte, sample;
    };
    struct Rows {
        const uint8_t *upper, *lower;
    };
    struct Share {
        int byte;
        float weight;
    };

    void plan_windows();
    void plan_shares();
    void bilinear_row(int y);
    template <bool kHasTwoRows> void shuffle(Rows rows, Rows next, int weight);
    void smooth_row(int y);

    int width_;
    Plane plane_{};
    Placement placement_{};
    bool is_smooth_ = false;
    int window_count_ = 0;
    // For each window, `picks_` has the two bytes that each sample lies between, and `weights_` their weights.
    Memory windows_, picks_, weights_;
    Memory shares_, share_ends_, sums_; // For smoothing.
    Memory samples_;
};

} // namespace graphfix
