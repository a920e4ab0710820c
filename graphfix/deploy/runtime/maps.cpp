#include "maps.h"

#include "simd.h"

#include <type_traits>

namespace graphfix {
namespace {

using simd::kLanes;

constexpr int kColumns = 4096; // So many are done at a time, whatever the frame's width.

size_t product(int first, int second, int third = 1) { return size_t(first) * size_t(second) * size_t(third); }

int side(const Decoder& decoder, int axis) { return decoder.map_shape.count ? int(decoder.map_shape[axis]) : 0; }

gf_map area_of(int left, int top, int width, int height, int channels, gf_type type) {
    return {left, top, width, height, channels, type, product(width, height, channels) * element_bytes(type)};
}

} // namespace

MapReader::MapReader(const gf_definition& definition, const Memory& constants)
    : image_(definition.image), decoder_(definition.decoder), constants_(constants), channels_(side(decoder_, 0)),
      height_(side(decoder_, 1)), width_(side(decoder_, 2)), blocks_((width_ + kLanes - 1) / kLanes),
      taps_(width_ ? kColumns : 0), starts_(size_t(width_ + 1)), blend_(product(blocks_, kLanes)),
      sums_(decoder_.has_masks() ? product(height_, blocks_, kLanes) : 0),
      classes_(decoder_.decoding == Decoding::Scores || decoder_.upsampling.shape.count ? product(height_, width_) : 0),
      is_ready_(sums_.size() / kLanes), cells_(sums_.size() * size_t(channels_) * sizeof(float)),
      outputs_(size_t(decoder_.prototypes.count)) {
    if (decoder_.upsampling.shape.count) {
        upsampler_.emplace(decoder_, constants);
        classes_of_cells_.resize(product(upsampler_->height, upsampler_->width));
        blend_.resize(std::max(blend_.size(), size_t(upsampler_->width)));
    }
    for (const Lookup& lookup : decoder_.prototypes)
        steps_.push_back(size_t(definition.values[decoder_.ports[lookup.port]].shape[3]));
}

MapReader::Tap MapReader::Line::tap(int pixel) const {
    const double centre = (pixel + 0.5) * scale + offset;
    const double position = std::fmin(std::fmax(centre - 0.5, 0.0), cells - 1);
    const int low = int(position);
    return {low, std::min(low + 1, cells - 1), float(position - low), centre >= 0 && centre <= cells};
}

MapReader::Line MapReader::line(const Axis& axis, int input, int cells, int pixels) const {
    const double zoom = double(cells) / input;
    return {double(axis.frame_size) / pixels * axis.scale * zoom, axis.offset * zoom, cells};
}

// Calls `write(columns, tap, row)` for the part of the area that lies on the map. Columns and rows are the area's.
template <typename Write>
void MapReader::for_each_row(const Line& across, const Line& down, const gf_map& area, Write write) {
    for (int start = 0; start < area.width; start += kColumns) {
        Columns columns{start, start, 0, kNone};
        for (int x = start; x < std::min(start + kColumns, area.width); ++x) {
            const Tap& tap = taps_[size_t(x % kColumns)] = across.tap(area.left + x);
            if (!tap.is_seen)
                continue;
            if (columns.last == columns.first)
                columns = {x, x, tap.low, tap.low - 1};
            while (columns.last_cell < tap.low)
                starts_[size_t(++columns.last_cell)] = x;
            columns.last = x + 1;
        }
        if (columns.last == columns.first)
            continue;
        starts_[size_t(columns.last_cell + 1)] = columns.last;
        for (int y = 0; y < area.height; ++y)
            if (const Tap tap = down.tap(area.top + y); tap.is_seen)
                write(columns, tap, y);
    }
}

// Most cells give all their pixels one value, which `uniform` tells. `each` writes the pixels of the others.
template <typename Uniform, typename Each>
void MapReader::write_runs(uint8_t* row, const Columns& columns, Uniform uniform, Each each) const {
    for (int cell = columns.first_cell; cell <= columns.last_cell;) {
        const int first = cell, value = uniform(cell++);
        while (value != kMixed && cell <= columns.last_cell && uniform(cell) == value)
            ++cell;
        const int start = starts_[size_t(first)], end = starts_[size_t(cell)];
        if (value != kMixed)
            std::memset(row + start, value, size_t(end - start));
        else if (start < end)
            each(first, start, end);
    }
}

gf_map MapReader::mask_area(const Placement& placement, const gf_object& object) const {
    int edges[4];
    for (int at = 0; at < 4; ++at)
        edges[at] =
            int(std::ceil(std::fmin(std::fmax(object.box[at], 0), (at % 2 ? placement.y : placement.x).frame_size)));
    if (edges[2] <= edges[0] || edges[3] <= edges[1])
        return area_of(0, 0, 0, 0, 1, GF_UINT8);
    return area_of(edges[0], edges[1], edges[2] - edges[0], edges[3] - edges[1], 1, GF_UINT8);
}

// A vector of cells for each prototype in turn.
const float* MapReader::prototypes_at(int row, int block) {
    const size_t index = product(row, blocks_) + size_t(block), first = product(row, width_) + product(block, kLanes);
    float* cells = cells_.at<float>(0) + index * product(channels_, kLanes);
    if (std::exchange(is_ready_[index], 1))
        return cells;
    const auto last = size_t(std::min(kLanes, width_ - block * kLanes) - 1);
    for (size_t channel = 0; channel < size_t(channels_); ++channel) {
        float* lanes = cells + channel * kLanes;
        if (floats_) {
            for (size_t lane = 0; lane < kLanes; ++lane)
                lanes[lane] = floats_[channel * product(height_, width_) + first + std::min(lane, last)];
            continue;
        }
        const Lookup& lookup = decoder_.prototypes[int64_t(channel)];
        const float* table = constants_.at<float>(lookup.table) + 128;
        const size_t step = steps_[channel];
        if (!channel || outputs_[channel] != outputs_[channel - 1])
            outputs_[channel]->read(first * step, (last + 1) * step);
        const int8_t* bytes = outputs_[channel]->data() + first * step + lookup.channel;
        for (size_t lane = 0; lane < kLanes; ++lane)
            lanes[lane] = table[bytes[std::min(lane, last) * step]];
    }
    return cells;
}

void MapReader::write_mask(Values& values, const Placement& placement, const gf_map& area, const float* weights,
                           uint8_t* pixels) {
    floats_ = outputs_.empty() ? values[decoder_.maps].as<float>() : nullptr;
    for (int channel = 0; channel < decoder_.prototypes.count; ++channel)
        outputs_[size_t(channel)] = &values.output(decoder_.ports[decoder_.prototypes[channel].port]);
    std::memset(pixels, 0, area.bytes);
    int summed = kNone, summed_from = kNone; // The last row of cells, and for which columns.
    const auto write = [&](const Columns& columns, const Tap& y, int row) {
        const int first = columns.first_cell / kLanes, last = std::min(columns.last_cell + 1, width_ - 1) / kLanes;
        if (std::exchange(summed_from, columns.first) != columns.first)
            summed = kNone;
        for (int next = std::max(summed + 1, y.low); next <= y.high; summed = next++)
            for (int block = first; block <= last; ++block) {
                const float* cells = prototypes_at(next, block);
                simd::Floats sum{};
                for (int channel = 0; channel < channels_; ++channel)
                    sum += simd::load<simd::Floats>(cells + channel * kLanes) * weights[channel];
                simd::store(&sums_[product(next * blocks_ + block, kLanes)], sum);
            }
        const float *above = &sums_[product(y.low, blocks_, kLanes)], *below = &sums_[product(y.high, blocks_, kLanes)];
        float* blend = blend_.data();
        for (int cell = first * kLanes; cell < (last + 1) * kLanes; ++cell)
            blend[cell] = between(above[cell], below[cell], y.weight);
        const auto right = [&](int cell) { return blend[std::min(cell + 1, width_ - 1)]; };
        uint8_t* result = pixels + product(row, area.width);
        write_runs(
            result, columns,
            [&](int cell) { return (blend[cell] > 0) == (right(cell) > 0) ? blend[cell] > 0 : kMixed; },
            [&](int cell, int start, int end) {
                for (int x = start; x < end; ++x)
                    result[x] = between(blend[cell], right(cell), taps_[size_t(x % kColumns)].weight) > 0;
            });
    };
    for_each_row(line(placement.x, image_.width, width_, placement.x.frame_size),
                 line(placement.y, image_.height, height_, placement.y.frame_size), area, write);
}

gf_map MapReader::whole_area(const Placement& placement) const {
    const int width = placement.x.frame_size, height = placement.y.frame_size;
    if (decoder_.decoding != Decoding::Picture)
        return area_of(0, 0, width, height, 1, decoder_.decoding == Decoding::Depth ? GF_FLOAT32 : GF_UINT8);
    const auto zoomed = [](double size, int cells, int input) {
        return std::max(int(std::nearbyint(size * cells / input)), 1);
    };
    return area_of(0, 0, zoomed(width, width_, image_.width), zoomed(height, height_, image_.height), channels_,
                   GF_UINT8);
}

void MapReader::find_classes(const float* scores) {
    if (difference_) {
        const int8_t* steps = difference_->whole();
        std::transform(steps, steps + classes_.size(), classes_.begin(), [](int8_t each) { return each > 0; });
        return;
    }
    const float background = decoder_.has_background ? decoder_.background : -INFINITY;
    if (!upsampler_)
        return find_winners(scores, channels_, height_, width_, background, classes_.data());
    const float floor = decoder_.has_background ? upsampler_->logit(background) : background;
    find_winners(scores, upsampler_->channels, upsampler_->height, upsampler_->width, floor, classes_of_cells_.data());
    upsampler_->spread(classes_of_cells_.data(), classes_.data(), [&](int row, int column) {
        float logits[GF_UNSEEN];
        upsampler_->logits_at(scores, row, column, logits);
        const float* best = std::max_element(logits, logits + upsampler_->channels);
        return *best > floor ? int(best - logits) + decoder_.has_background : 0;
    });
}

void MapReader::scores_at(const float* scores, int row, int column, float* results) const {
    if (upsampler_)
        return upsampler_->scores_at(scores, row, column, results);
    if (difference_) {
        const size_t cell = product(row, width_) + size_t(column);
        const int8_t steps = difference_->data()[cell];
        const int8_t* both = steps == INT8_MIN || steps == INT8_MAX ? two_logits_->read(2 * cell, 2) : nullptr;
        results[0] = 0, results[1] = float(both ? both[1] - both[0] : steps); // It may have saturated.
        return;
    }
    for (int channel = 0; channel < channels_; ++channel)
        results[channel] = scores[product(channel * height_ + row, width_) + size_t(column)];
}

void MapReader::find_winners(const float* scores, int channels, int height, int width, float background,
                             uint8_t* winners) {
    const int shift = decoder_.has_background;
    for (int row = 0; row < height; ++row) {
        uint8_t* __restrict classes = winners + product(row, width);
        float* __restrict best = blend_.data();
        std::fill_n(classes, width, 0);
        std::fill_n(best, width, background);
        for (int channel = 0; channel < channels; ++channel) {
            const float* __restrict own = scores + product(channel * height + row, width);
            for (int cell = 0; cell < width; ++cell) {
                classes[cell] = own[cell] > best[cell] ? uint8_t(channel + shift) : classes[cell];
                best[cell] = own[cell] > best[cell] ? own[cell] : best[cell];
            }
        }
    }
}

// A class that wins at four cells wins between them too.
void MapReader::write_classes(const float* scores, const Columns& columns, const Tap& y, uint8_t* row) const {
    const uint8_t *above = &classes_[product(y.low, width_)], *below = &classes_[product(y.high, width_)];
    const auto uniform = [&](int cell) {
        const int next = std::min(cell + 1, width_ - 1), own = above[cell];
        return above[next] == own && below[cell] == own && below[next] == own ? own : kMixed;
    };
    write_runs(row, columns, uniform, [&](int cell, int start, int end) {
        float left[GF_UNSEEN], right[GF_UNSEEN], lower[GF_UNSEEN];
        const int shift = decoder_.has_background;
        for (float* side : {left, right}) {
            const int column = side == left ? cell : std::min(cell + 1, width_ - 1);
            side[0] = decoder_.background;
            scores_at(scores, y.low, column, side + shift);
            scores_at(scores, y.high, column, lower);
            for (int channel = 0; channel < channels_; ++channel)
                side[channel + shift] = between(side[channel + shift], lower[channel], y.weight);
        }
        for (int x = start; x < end; ++x) {
            float best = -INFINITY;
            for (int number = 0; number < channels_ + shift; ++number)
                if (const float score = between(left[number], right[number], taps_[size_t(x % kColumns)].weight);
                    !number || score > best) {
                    best = score;
                    row[x] = uint8_t(number);
                }
        }
    });
}

template <typename T> void MapReader::write_values(const float* maps, const Columns& columns, const Tap& y, T* row) {
    for (int channel = 0; channel < channels_; ++channel) {
        const float *above = maps + product(channel * height_ + y.low, width_),
                    *below = maps + product(channel * height_ + y.high, width_);
        float* blend = blend_.data();
        for (int cell = 0; cell < width_; ++cell)
            blend[cell] = between(above[cell], below[cell], y.weight);
        for (int x = columns.first; x < columns.last; ++x) {
            const Tap& tap = taps_[size_t(x % kColumns)];
            const float value = between(blend[tap.low], blend[tap.high], tap.weight);
            if constexpr (std::is_same_v<T, float>)
                std::memcpy(reinterpret_cast<char*>(row) + size_t(x) * sizeof value, &value, sizeof value);
            else
                row[product(x, channels_) + size_t(channel)] =
                    T(std::nearbyint(value > 0 ? std::min(value, 255.0f) : 0));
        }
    }
}

void MapReader::write_whole(Values& values, const Placement& placement, const gf_map& area, void* pixels) {
    if (decoder_.difference != kNone)
        two_logits_ = &values.output(decoder_.two_logits), difference_ = &values.output(decoder_.difference);
    const float* maps = difference_ ? nullptr : values[decoder_.maps].as<float>();
    auto* bytes = static_cast<uint8_t*>(pixels);
    const Decoding decoding = decoder_.decoding;
    std::memset(pixels, decoding == Decoding::Picture ? 0 : GF_UNSEEN, area.bytes); // Four such bytes are a NaN.
    if (!classes_.empty())
        find_classes(maps);
    const auto write = [&](const Columns& columns, const Tap& y, int index) {
        uint8_t* row = bytes + size_t(index) * (area.bytes / size_t(area.height));
        if (decoding == Decoding::Scores) {
            write_classes(maps, columns, y, row);
        } else if (decoding == Decoding::Depth) {
            write_values(maps, columns, y, reinterpret_cast<float*>(row));
        } else if (decoding == Decoding::Picture) {
            write_values(maps, columns, y, row);
        } else {
            const auto nearest = [](const Tap& tap) { return tap.weight > 0.5f ? tap.high : tap.low; };
            for (int x = columns.first; x < columns.last; ++x) {
                const auto cell = size_t(nearest(y) * width_ + nearest(taps_[size_t(x % kColumns)]));
                const float number = upsampler_ ? classes_[cell] : maps[cell];
                row[x] = uint8_t(number > 0 ? std::min(number, 255.0f) : 0);
            }
        }
    };
    for_each_row(line(placement.x, image_.width, width_, area.width),
                 line(placement.y, image_.height, height_, area.height), area, write);
}

} // namespace graphfix
