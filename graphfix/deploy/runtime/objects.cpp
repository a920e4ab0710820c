#include "objects.h"

#include "simd.h"

#include <tuple>

namespace graphfix {
namespace {

constexpr size_t kMaxCandidates = 30000;

bool any_reaches(const int8_t* bytes, int count, int8_t threshold) {
    typedef int8_t Bytes __attribute__((vector_size(16)));
    typedef uint64_t Halves __attribute__((vector_size(16)));
    if (count < 16)
        return std::any_of(bytes, bytes + count, [&](int8_t byte) { return byte >= threshold; });
    Bytes reached = simd::load<Bytes>(bytes + count - 16) >= threshold;
    for (int index = 0; index < count - 16; index += 16)
        reached |= simd::load<Bytes>(bytes + index) >= threshold;
    return Halves(reached)[0] | Halves(reached)[1];
}

float overlap(const float* a, const float* b) {
    const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]),
                height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
    const float shared = std::max(width, 0.0f) * std::max(height, 0.0f);
    return shared / std::max((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared, 1e-9f);
}

// ProbIoU, as in geometry.py.
float gaussian_overlap(const gf_object& a, const gf_object& b) {
    double xx = 0, yy = 0, xy = 0, areas = 1;
    for (const gf_object* each : {&a, &b}) {
        const double width = double(each->box[2]) - each->box[0], height = double(each->box[3]) - each->box[1];
        const double along = width * width / 12, across = height * height / 12;
        const double cos = std::cos(double(each->angle)), sin = std::sin(double(each->angle));
        xx += along * cos * cos + across * sin * sin;
        yy += along * sin * sin + across * cos * cos;
        xy += (along - across) * cos * sin;
        areas *= width * height;
    }
    const double x = (double(b.box[0]) + b.box[2] - a.box[0] - a.box[2]) / 2,
                 y = (double(b.box[1]) + b.box[3] - a.box[1] - a.box[3]) / 2;
    const double volume = xx * yy - xy * xy + 1e-7, own = std::abs(areas) / 36 + 1e-7;
    const double distance =
        (xx * y * y + yy * x * x - 2 * xy * x * y) / (4 * volume) + std::log(volume / own + 1e-7) / 2;
    return float(1 - std::sqrt(1 - std::exp(-std::max(distance, 0.0))));
}

// Stretching shears a turned box. This keeps its first side and its area.
void place_turned(gf_object& object, const Placement& placement) {
    const double x = std::cos(double(object.angle)) / placement.x.scale,
                 y = std::sin(double(object.angle)) / placement.y.scale;
    const double growth = std::hypot(x, y) * placement.x.scale;
    for (int side = 0; side < 2; ++side) {
        const Axis& axis = side ? placement.y : placement.x;
        const double low = axis.in_frame(object.box[side]), high = axis.in_frame(object.box[side + 2]);
        const double half = (high - low) / 2 * (side ? 1 / growth : growth);
        object.box[side] = float((low + high) / 2 - half);
        object.box[side + 2] = float((low + high) / 2 + half);
    }
    object.angle = float(std::atan2(y, x));
}

float clipped(double position, const Axis& axis) { return float(std::fmin(std::fmax(position, 0.0), axis.frame_size)); }

// A quarter of a cell towards the higher neighbour. There is none at an edge.
float nudge(const float* peak, int64_t step, int64_t position, int64_t size) {
    if (position == 0 || position == size - 1 || peak[step] == peak[-step])
        return 0;
    return peak[step] > peak[-step] ? 0.25f : -0.25f;
}

} // namespace

bool ObjectFinder::Candidate::operator<(const Candidate& other) const {
    return std::tie(other.score, other.best, anchor, class_id) < std::tie(score, best, other.anchor, other.class_id);
}

ObjectFinder::ObjectFinder(const gf_definition& definition, const Memory& constants)
    : definition_(definition), decoder_(definition.decoder), constants_(constants),
      outputs_(size_t(decoder_.ports.count)), ports_(outputs_.size()),
      keypoints_(size_t(GF_MAX_OBJECTS * decoder_.keypoint_count)),
      details_(size_t(GF_MAX_OBJECTS * decoder_.detail_count())) {
    for (int64_t port : decoder_.ports)
        port_channels_.push_back(size_t(definition.values[port].shape[3]));
    candidates_.reserve(2 * kMaxCandidates);
    objects_.reserve(GF_MAX_OBJECTS);
}

const std::vector<gf_object>& ObjectFinder::find(Values& values, const Placement& placement,
                                                 const Selection& selection) {
    selection_ = selection;
    if (decoder_.ranking.count)
        selection_.is_multi_label = decoder_.ranking.is_multi_label;
    candidates_.clear();
    objects_.clear();
    if (decoder_.decoding == Decoding::Heatmaps) {
        find_peaks(values[decoder_.maps]);
    } else {
        for (size_t port = 0; port < ports_.size(); ++port) {
            outputs_[port] = &values.output(decoder_.ports[int64_t(port)]);
            ports_[port] = outputs_[port]->data();
        }
        for (int group = 0; group < decoder_.groups.count; ++group)
            scan_bytes(group);
        if (decoder_.decoding != Decoding::ThresholdFirst)
            scan_floats(values);
        keep_best(decoder_.ranking.count ? size_t(decoder_.ranking.count) : kMaxCandidates);
        std::sort(candidates_.begin(), candidates_.end());
        suppress(values);
    }
    for (gf_object& object : objects_)
        place(object, placement);
    return objects_;
}

void ObjectFinder::place(gf_object& object, const Placement& placement) {
    const bool has_box = decoder_.has_boxes();
    for (int side = 0; side < 4 && !decoder_.is_oriented; ++side) {
        const Axis& axis = side % 2 ? placement.y : placement.x;
        object.box[side] = clipped(has_box ? axis.in_frame(object.box[side]) : placement.region[side], axis);
    }
    if (decoder_.is_oriented)
        place_turned(object, placement);
    for (int joint = 0; joint < object.keypoint_count; ++joint) {
        gf_keypoint& point = keypoints_[size_t(object.keypoints - keypoints_.data() + joint)];
        const double x = placement.x.in_frame(point.x), y = placement.y.in_frame(point.y);
        point.x = has_box ? clipped(x, placement.x) : float(x);
        point.y = has_box ? clipped(y, placement.y) : float(y);
    }
}

float ObjectFinder::look_up(const Lookup& lookup, int pixel) const {
    const auto port = size_t(lookup.port);
    const int8_t byte = ports_[port][size_t(pixel) * port_channels_[port] + size_t(lookup.channel)];
    return constants_.at<float>(lookup.table)[byte + 128];
}

const int8_t* ObjectFinder::read(const Span& span, int pixel) const {
    const auto port = size_t(span.port);
    return outputs_[port]->read(size_t(pixel) * port_channels_[port] + size_t(span.channel), size_t(span.count));
}

void ObjectFinder::scan_bytes(int index) {
    const AnchorGroup& group = decoder_.groups[index];
    const float* ceiling = constants_.at<float>(group.ceiling);
    const auto threshold = int(std::upper_bound(ceiling, ceiling + 256, selection_.confidence) - ceiling) - 128;
    if (threshold > 127)
        return;
    const bool has_sums = group.sum.port != kNone && threshold > group.sum.floor;
    const int8_t* sums = has_sums ? outputs_[size_t(group.sum.port)]->whole() : nullptr;
    const int least = least_sum(threshold - group.sum.floor, group.sum.gain);
    for (int pixel = 0; pixel < group.pixels; ++pixel)
        if ((!sums || sums[pixel] >= least) &&
            any_reaches(read(group.scanned, pixel), group.scanned.count, int8_t(threshold)))
            score(index, pixel);
}

void ObjectFinder::score(int index, int pixel) {
    const AnchorGroup& group = decoder_.groups[index];
    for (const Span& span : group.scored)
        read(span, pixel);
    const float objectness = group.objectness.port == kNone ? 1 : look_up(group.objectness, pixel);
    float best = 0;
    for (int class_id = 0; decoder_.ranking.ties_go_by_best && class_id < group.classes.count; ++class_id)
        if (const float score = look_up(group.classes[class_id], pixel) * objectness; !class_id || score > best)
            best = score;
    for (int class_id = 0; class_id < group.classes.count; ++class_id)
        if (const float score = look_up(group.classes[class_id], pixel) * objectness; score > selection_.confidence)
            add({score, best, group.first_anchor + pixel * group.anchor_step, class_id, index});
}

void ObjectFinder::scan_floats(Values& values) {
    const Tensor& table = values[decoder_.scores];
    const float* scores = table.as<float>();
    const float* listed = decoder_.decoding == Decoding::Listed ? values[decoder_.classes].as<float>() : nullptr;
    for (int anchor = 0; anchor < table.shape[0]; ++anchor)
        for (int column = 0; column < table.shape[1]; ++column, ++scores)
            if (*scores > selection_.confidence)
                add({*scores, 0, anchor, listed ? int(std::lrint(listed[anchor])) : column, 0});
}

// An anchor's classes come one after another.
void ObjectFinder::add(const Candidate& candidate) {
    if (!selection_.is_multi_label && !candidates_.empty() && candidates_.back().anchor == candidate.anchor) {
        candidates_.back() = std::min(candidates_.back(), candidate);
        return;
    }
    if (candidates_.size() == 2 * kMaxCandidates)
        keep_best(kMaxCandidates);
    candidates_.push_back(candidate);
}

void ObjectFinder::keep_best(size_t count) {
    if (candidates_.size() > count) {
        std::nth_element(candidates_.begin(), candidates_.begin() + ptrdiff_t(count), candidates_.end());
        candidates_.resize(count);
    }
}

void ObjectFinder::decode(Values& values, const Candidate& candidate, bool is_box, float* results) const {
    if (decoder_.decoding == Decoding::ThresholdFirst) {
        const AnchorGroup& group = decoder_.groups[candidate.group];
        const int pixel = (candidate.anchor - group.first_anchor) / group.anchor_step;
        const AnchorFunction& function = is_box ? group.box : group.details;
        for (const Span& span : function.reads)
            read(span, pixel);
        function.run(ports_.data(), constants_.at<float>(0), pixel, results);
    } else {
        const Tensor& table = values[is_box ? decoder_.boxes : decoder_.details];
        std::copy_n(table.as<float>() + candidate.anchor * table.shape[1], table.shape[1], results);
    }
}

void ObjectFinder::suppress(Values& values) {
    for (const Candidate& candidate : candidates_) {
        float box[5] = {};
        decode(values, candidate, true, box);
        gf_object object{{box[0], box[1], box[2], box[3]}, candidate.score, candidate.class_id,
                         decoder_.keypoint_count,          box[4],          nullptr};
        const auto covers = [&](const gf_object& better) {
            return better.class_id == object.class_id &&
                   (decoder_.is_oriented ? gaussian_overlap(better, object) : overlap(better.box, object.box)) >
                       selection_.iou;
        };
        const bool is_listed = decoder_.decoding == Decoding::Listed || decoder_.ranking.count;
        if (!is_listed && std::any_of(objects_.begin(), objects_.end(), covers))
            continue;
        if (const auto count = size_t(decoder_.detail_count()))
            decode(values, candidate, false, &details_[objects_.size() * count]);
        if (const auto count = size_t(object.keypoint_count)) {
            gf_keypoint* keypoints = &keypoints_[objects_.size() * count];
            std::memcpy(keypoints, details(objects_.size()), count * sizeof(gf_keypoint));
            object.keypoints = keypoints;
        }
        objects_.push_back(object);
        if (objects_.size() == GF_MAX_OBJECTS)
            break;
    }
}

void ObjectFinder::find_peaks(const Tensor& maps) {
    const int64_t height = maps.shape[1], width = maps.shape[2];
    const float across = float(definition_.image.width) / float(width);
    const float down = float(definition_.image.height) / float(height);
    float total = 0;
    for (int joint = 0; joint < decoder_.keypoint_count; ++joint) {
        const float* map = maps.as<float>() + joint * height * width;
        const float* peak = std::max_element(map, map + height * width);
        const int64_t x = (peak - map) % width, y = (peak - map) / width;
        keypoints_[size_t(joint)] = {(float(x) + nudge(peak, 1, x, width)) * across,
                                     (float(y) + nudge(peak, width, y, height)) * down, *peak};
        total += *peak;
    }
    if (const float score = total / float(decoder_.keypoint_count); score > selection_.confidence)
        objects_.push_back({{}, score, 0, decoder_.keypoint_count, 0, keypoints_.data()});
}

} // namespace graphfix
