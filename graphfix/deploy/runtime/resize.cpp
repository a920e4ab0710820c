#include "resize.h"

#include "simd.h"

#include <tuple>

namespace graphfix {
namespace {

using namespace simd;

constexpr int kWindowSamples = kWindowBytes / 2;

// The two pixels of the frame around one of the input, and the second's weight out of kLevel. If that would be zero,
// they are the same pixel: it saves reading another, and keeps both weights within a byte.
struct Tap {
    int low, high, weight;
};

Tap tap(const Axis& axis, int index) {
    const auto position = int(std::clamp(axis.in_frame(index + 0.5) - 0.5, 0.0, axis.frame_size - 1.0) * kLevel + 0.5);
    const int low = position / kLevel, weight = position % kLevel;
    return weight ? Tap{low, low + 1, weight} : Tap{low, low, kLevel / 2};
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

size_t most_samples(int width) { return 3 * size_t(width + kSparePixels); }

// Triangles overlap by half, and each takes a few pixels however much the frame grows.
size_t most_shares(int width) { return 2 * size_t(GF_MAX_FRAME_SIDE) + 4 * size_t(width); }

} // namespace

Range shown(const Axis& axis, int size) {
    Range range{0, size};
    while (range.size() && axis.in_frame(range.first + 0.5) < 0)
        ++range.first;
    while (range.size() && axis.in_frame(range.last - 0.5) > axis.frame_size)
        --range.last;
    return range;
}

Resizer::Resizer(int width)
    : width_(width), windows_(most_samples(width) * sizeof(Window)), picks_(most_samples(width) * kWindowBytes),
      weights_(most_samples(width) * kWindowBytes), shares_(most_shares(width) * sizeof(Share)),
      share_ends_(size_t(width) * sizeof(int)), sums_(most_samples(GF_MAX_FRAME_SIDE) * sizeof(float)),
      samples_(most_samples(width) * sizeof(int16_t)) {}

void Resizer::start(const Plane& plane, const Placement& placement, bool is_smooth) {
    const auto plan_inputs = [&] {
        return std::tuple(plane_.cell_bytes, plane_.x_shift, plane_.samples, plane_.places, placement_.x.scale,
                          placement_.x.offset, placement_.x.frame_size, is_smooth_);
    };
    const auto before = plan_inputs();
    plane_ = plane, placement_ = placement, is_smooth_ = is_smooth;
    if (plan_inputs() != before) // A camera's frames all share one plan.
        is_smooth ? plan_shares() : plan_windows();
}

const int16_t* Resizer::row(int y) {
    is_smooth_ ? smooth_row(y) : bilinear_row(y);
    return samples_.at<int16_t>(0);
}

// Each window takes as many samples as it can, so one loop serves every format and every scale.
void Resizer::plan_windows() {
    const Plane plane = plane_;
    const int last_start = std::max(plane.row_bytes(placement_.x.frame_size) - kWindowBytes, 0);
    const int reach = *std::max_element(plane.places.begin(), plane.places.end());
    Window* windows = windows_.at<Window>(0);
    uint8_t *picks = nullptr, *weights = nullptr;
    int count = 0, sample = 0;
    const auto open = [&](int byte) {
        picks = picks_.at(size_t(count) * kWindowBytes), weights = weights_.at(size_t(count) * kWindowBytes);
        std::fill_n(picks, kWindowBytes, 0), std::fill_n(weights, kWindowBytes, 0);
        return windows[count++] = {std::min(byte, last_start), sample};
    };
    Window window{};
    const Range columns = shown(placement_.x, width_);
    for (int x = columns.first; x < columns.last; ++x) {
        const Tap at = tap(placement_.x, x);
        const int left = plane.cell(at.low), right = plane.cell(at.high);
        for (int index = 0; index < plane.samples; ++index, ++sample) {
            if (!count || sample == window.sample + kWindowSamples || right + reach >= window.byte + kWindowBytes)
                window = open(left);
            const int slot = sample - window.sample, place = plane.places[size_t(index)] - window.byte;
            const int first = pair_byte(slot, 0), second = pair_byte(slot, 1);
            picks[first] = uint8_t(left + place), weights[first] = uint8_t(kLevel - at.weight);
            picks[second] = uint8_t(right + place), weights[second] = uint8_t(at.weight);
        }
    }
    while (count % kWindows)
        open(0);
    window_count_ = count;
}

void Resizer::bilinear_row(int y) {
    const Tap at = tap(placement_.y, y), after = tap(placement_.y, y + 1);
    Rows rows{plane_.row(at.low), plane_.row(at.high)}, next{plane_.row(after.low), plane_.row(after.high)};
    uint8_t copies[2][kWindowBytes] = {};
    if (const auto bytes = size_t(plane_.row_bytes(placement_.x.frame_size)); bytes < kWindowBytes) {
        std::memcpy(copies[0], rows.upper, bytes), std::memcpy(copies[1], rows.lower, bytes);
        rows = {copies[0], copies[rows.lower != rows.upper]}; // A window would reach outside so narrow a frame.
    }
    rows.upper == rows.lower ? shuffle<false>(rows, next, at.weight) : shuffle<true>(rows, next, at.weight);
}

template <bool kHasTwoRows> void Resizer::shuffle(Rows rows, Rows next, int weight) {
    // Copies, since a store of a vector could change a member for all that the compiler knows.
    const Window *window = windows_.at<Window>(0), *end = window + window_count_;
    const uint8_t *picks = picks_.at(0), *weights = weights_.at(0);
    int16_t* samples = samples_.at<int16_t>(0);
    const Shorts above = fraction(1 - double(weight) / kLevel), below = fraction(double(weight) / kLevel);
#pragma GCC unroll 2
    for (; window != end; window += kWindows, picks += kBytes, weights += kBytes) {
        const Window first = window[0], last = window[kWindows - 1];
        const auto across = [&](const uint8_t* row, const uint8_t* later) {
            __builtin_prefetch(later + first.byte); // A camera's frame is in no cache.
            return blend_pairs(load_windows(row + first.byte, row + last.byte), load<Bytes>(picks),
                               load<Bytes>(weights));
        };
        Shorts result = across(rows.upper, next.upper);
        if (kHasTwoRows)
            result = scaled(result, above) + scaled(across(rows.lower, next.lower), below);
        store_windows(samples + first.sample, samples + last.sample, result); // The next overwrites what is spare.
    }
}

void Resizer::plan_shares() {
    int count = 0;
    for (int x = 0; x < width_; ++x) {
        for_smooth_taps(placement_.x, x, [&](int column, float weight) {
            shares_.at<Share>(0)[count++] = {plane_.cell(column), weight};
        });
        share_ends_.at<int>(0)[x] = count;
    }
}

void Resizer::smooth_row(int y) {
    const int bytes = plane_.row_bytes(placement_.x.frame_size);
    float* sums = sums_.at<float>(0);
    std::fill_n(sums, bytes, 0.0f);
    for_smooth_taps(placement_.y, y, [&](int row, float weight) {
        const uint8_t* source = plane_.row(row);
        for (int index = 0; index < bytes; ++index)
            sums[index] += source[index] * weight;
    });
    const Share* shares = shares_.at<Share>(0);
    int16_t* result = samples_.at<int16_t>(0);
    for (int x = 0, first = 0; x < width_; first = share_ends_.at<int>(0)[x++])
        for (int sample = 0; sample < plane_.samples; ++sample) {
            float level = 0;
            for (int index = first; index < share_ends_.at<int>(0)[x]; ++index)
                level += sums[shares[index].byte + plane_.places[size_t(sample)]] * shares[index].weight;
            *result++ = int16_t(int(level * kLevel + 0.5f) - 128 * kLevel);
        }
}

} // namespace graphfix
