#include "frame.h"

#include "colour.h"
#include "nv12.h"
#include "stream.h"

namespace graphfix {
namespace {

using namespace simd;

constexpr int kPadLevel = 114;
static_assert(kSparePixels % kBytes == 0);

void round_levels(const int16_t* samples, int count, int8_t* levels) {
    for (int index = 0; index < count; index += kBytes)
        store(levels + index, narrowed<kLevel>(load<Shorts>(samples + index), load<Shorts>(samples + index + kShorts)));
}

class YuvToRgb {
  public:
    explicit YuvToRgb(const Colours& colours) {
        const auto [matrix] = colours.to_rgb();
        const auto factor = [](double value) { return fraction(value * kFine / kLevel); };
        black_ = all((colours.black - 128) * kLevel);
        grey_ = all(((128 - colours.black) * matrix[0][0] - 128) * kFine); // What a Y of 128 becomes.
        luma_ = factor(matrix[0][0]);
        red_v_ = factor(matrix[0][2]), green_u_ = factor(matrix[1][1]);
        green_v_ = factor(matrix[1][2]), blue_u_ = factor(matrix[2][1]);
    }

    void operator()(const int16_t* luma, const int16_t* chroma, int count, bool as_bgr, int8_t* levels) const {
        const YuvToRgb copy = *this; // It stays in registers, since no store can change it.
        for (int x = 0; x < count; x += kBytes) {
            const Pixels left = copy.convert(luma + x, chroma + 2 * x);
            const Pixels right = copy.convert(luma + x + kShorts, chroma + 2 * (x + kShorts));
            const Bytes red = narrowed<kFine>(left.red, right.red), blue = narrowed<kFine>(left.blue, right.blue);
            store_triples(levels + 3 * x, as_bgr ? blue : red, narrowed<kFine>(left.green, right.green),
                          as_bgr ? red : blue);
        }
    }

  private:
    // A level in the sums. It leaves int16 room for the colours that YUV can name outside RGB.
    static constexpr int kFine = 64;

    struct Pixels {
        Shorts red, green, blue;
    };

    Pixels convert(const int16_t* luma, const int16_t* chroma) const {
        const auto given = load<Shorts>(luma);
        // As in OpenCV, no luma is below black.
        const Shorts y = scaled(given > black_ ? given : black_, luma_) + grey_;
        const auto [u, v] = load_pairs(chroma);
        return {y + scaled(v, red_v_), y + scaled(u, green_u_) + scaled(v, green_v_), y + scaled(u, blue_u_)};
    }

    Shorts black_, grey_, luma_, red_v_, green_u_, green_v_, blue_u_;
};

void to_grey(const int8_t* __restrict rgb, int count, int8_t* __restrict grey) {
    constexpr Colours kShares = colours(GF_BT601, GF_FULL_RANGE);
    for (int x = 0; x < count; ++x) {
        const auto part = [&](int colour, double share) { return float(rgb[3 * x + colour] + 128) * float(share); };
        grey[x] = int8_t(int(std::nearbyint(part(0, kShares.kr) + part(1, kShares.kg) + part(2, kShares.kb))) - 128);
    }
}

} // namespace

FrameWriter::FrameWriter(const gf_definition& definition, const Memory& constants)
    : image_(definition.image),
      table_(definition.values[image_.value].place == Place::Port ? nullptr : constants.at(image_.table)),
      main_(image_.width), chroma_(image_.width), padding_(3 * size_t(image_.width + kSparePixels), kPadLevel - 128),
      row_(padding_), colours_(padding_) {
    if (image_.is_nv12)
        nv12_ = std::make_unique<Nv12Writer>(image_);
    if (table_ || nv12_)
        return;
    for (int sample = 0; sample < 3 * kSparePixels; ++sample) {
        gains_.push_back(image_.gain[sample % image_.channels]);
        offsets_.push_back(image_.offset[sample % image_.channels]);
    }
    std::vector<int8_t> levels;
    for (int sample = 0; sample < 256 * image_.channels; ++sample)
        levels.push_back(int8_t(sample / image_.channels - 128));
    std::vector<int8_t> quantized = levels;
    quantize(quantized.data(), int(quantized.size()));
    is_quantized_ = quantized != levels;
    quantize(padding_.data(), image_.width * image_.channels);
}

FrameWriter::~FrameWriter() = default;

Placement FrameWriter::write(const gf_frame& frame, const Tensor& input) {
    const Placement placement = place(frame, image_);
    if (nv12_ && nv12_->copy(frame, input.as<int8_t>()))
        return placement;
    const bool is_smooth = image_.fit == Fit::Crop && !frame.region, as_bgr = image_.is_bgr && image_.channels == 3;
    const Range columns = shown(placement.x, image_.width);
    const Range rows = shown(placement.y, columns.size() ? image_.height : 0);
    Plane plane = main_plane(frame, as_bgr);
    if (frame.format == GF_GREY)
        plane.samples = image_.channels;
    main_.start(plane, placement, is_smooth);
    if (is_yuv(frame))
        chroma_.start(chroma_plane(frame), placement, is_smooth);
    const YuvToRgb to_rgb(colours(frame.matrix, frame.range));

    const bool loses_colour = image_.channels == 1 && frame.format != GF_GREY;
    const int count = columns.size() * image_.channels;
    int8_t *inside = row_.data() + columns.first * image_.channels, *levels = loses_colour ? colours_.data() : inside;
    std::copy(padding_.begin(), padding_.end(), row_.begin());
    for (int y = 0; y < image_.height; ++y) {
        const bool is_shown = y >= rows.first && y < rows.last;
        if (is_shown) {
            if (is_yuv(frame))
                to_rgb(main_.row(y), chroma_.row(y), columns.size(), as_bgr, levels);
            else
                round_levels(main_.row(y), columns.size() * plane.samples, levels);
            if (loses_colour)
                to_grey(levels, count, inside);
            if (is_quantized_)
                quantize(inside, count);
            std::copy_n(padding_.data(), 3 * kSparePixels, inside + count); // Over what the loops ran on into.
        }
        store_row(input, y, is_shown ? row_.data() : padding_.data());
    }
    return placement;
}

void FrameWriter::quantize(int8_t* levels, int count) const {
    const float *gains = gains_.data(), *offsets = offsets_.data();
    for (int index = 0, phase = 0; index < count; index += kBytes, phase = phase < 2 * kBytes ? phase + kBytes : 0) {
        Quad values = load_as_floats(levels + index);
        for (int part = 0; part < 4; ++part) {
            const int at = phase + part * kLanes;
            values.at[part] = multiply_add(values.at[part] + 128, load<Floats>(gains + at), load<Floats>(offsets + at));
        }
        store(levels + index, nearest_bytes(values));
    }
}

// Every finished row passes through here, in order.
void FrameWriter::store_row(const Tensor& input, int y, const int8_t* row) const {
    const auto width = size_t(image_.width), height = size_t(image_.height), channels = size_t(image_.channels);
    if (nv12_)
        return nv12_->store(size_t(y), row, input.as<int8_t>());
    if (!table_)
        return stream(input.as<int8_t>() + size_t(y) * width * channels, row, width * channels);
    const size_t bytes = element_bytes(input.type);
    for (size_t x = 0; x < width; ++x)
        for (size_t channel = 0; channel < channels; ++channel) {
            const size_t pixel = size_t(y) * width + x, level = size_t(row[x * channels + channel] + 128);
            const size_t index = image_.is_planar ? channel * height * width + pixel : pixel * channels + channel;
            std::memcpy(input.as<uint8_t>() + index * bytes, table_ + (channel * 256 + level) * bytes, bytes);
        }
}

} // namespace graphfix
