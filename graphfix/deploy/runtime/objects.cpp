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

// A quarter of a cell towards the higher neighbour. There is none at an edge.
float nudge(const float* peak, int64_t step, int64_t position, int64_t size) {
    if (position == 0 || position == size - 1 || peak[step] == peak[-step])
        return 0;
    return peak[step] > peak[-step] ? 0.25f : -0.25f;
}

} // namespace

bool ObjectFinder::Candidate::operator<(const Candidate& other) const {
    return std::tie(other.score, anchor, class_id) < std::tie(score, other.anchor, other.class_id);
}

ObjectFinder::ObjectFinder(const gf_definition& definition, const Memory& constants)
    : definition_(definition), detector_(definition.detector), constants_(constants),
      ports_(size_t(detector_.ports.count)), keypoints_(size_t(GF_MAX_OBJECTS * detector_.keypoint_count)),
      keypoint_numbers_(size_t(3 * detector_.keypoint_count)) {
    for (int64_t port : detector_.ports)
        port_channels_.push_back(size_t(definition.values[port].shape[3]));
    candidates_.reserve(2 * kMaxCandidates);
    objects_.reserve(GF_MAX_OBJECTS);
}

const std::vector<gf_object>& ObjectFinder::find(Values& values, const Placement& placement, float confidence,
                                                 float iou) {
    candidates_.clear();
    objects_.clear();
    if (detector_.decoding == Decoding::Heatmaps) {
        find_peaks(values[detector_.keypoints], confidence);
    } else {
        for (size_t port = 0; port < ports_.size(); ++port)
            ports_[port] = values[detector_.ports[int64_t(port)]].as<int8_t>();
        for (int group = 0; group < detector_.groups.count; ++group)
            scan_bytes(group, confidence);
        if (detector_.decoding != Decoding::ThresholdFirst)
            scan_floats(values, confidence);
        keep_best();
        std::sort(candidates_.begin(), candidates_.end());
        suppress(values, iou);
    }
    for (gf_object& object : objects_)
        for (int side = 0; side < 4; ++side) {
            const Axis& axis = side % 2 ? placement.y : placement.x;
            const bool has_box = detector_.decoding != Decoding::Heatmaps;
            const double position = has_box ? axis.in_frame(object.box[side]) : placement.region[side];
            object.box[side] = float(std::fmin(std::fmax(position, 0.0), axis.frame_size));
        }
    for (size_t index = 0; index < objects_.size() * size_t(detector_.keypoint_count); ++index) {
        keypoints_[index].x = float(placement.x.in_frame(keypoints_[index].x));
        keypoints_[index].y = float(placement.y.in_frame(keypoints_[index].y));
    }
    return objects_;
}

float ObjectFinder::look_up(const Lookup& lookup, int pixel) const {
    const auto port = size_t(lookup.port);
    const int8_t byte = ports_[port][size_t(pixel) * port_channels_[port] + size_t(lookup.channel)];
    return constants_.at<float>(lookup.table)[byte + 128];
}

void ObjectFinder::scan_bytes(int index, float confidence) {
    const AnchorGroup& group = detector_.groups[index];
    const float* ceiling = constants_.at<float>(group.ceiling.table);
    const auto threshold = std::upper_bound(ceiling, ceiling + 256, confidence) - ceiling - 128;
    if (threshold > 127)
        return;
    const int8_t* gates = ports_[size_t(group.ceiling.port)] + group.ceiling.channel;
    const size_t channels = port_channels_[size_t(group.ceiling.port)];
    for (int pixel = 0; pixel < group.pixels; ++pixel) {
        if (!any_reaches(gates + size_t(pixel) * channels, group.gate_count, int8_t(threshold)))
            continue;
        const float objectness = group.objectness.port == kNone ? 1 : look_up(group.objectness, pixel);
        for (int class_id = 0; class_id < group.classes.count; ++class_id)
            if (const float score = look_up(group.classes[class_id], pixel) * objectness; score > confidence)
                add({score, group.first_anchor + pixel * group.anchor_step, class_id, index});
    }
}

void ObjectFinder::scan_floats(Values& values, float confidence) {
    const Tensor& table = values[detector_.scores];
    const float* scores = table.as<float>();
    const float* listed = detector_.decoding == Decoding::Listed ? values[detector_.classes].as<float>() : nullptr;
    for (int anchor = 0; anchor < table.shape[0]; ++anchor)
        for (int column = 0; column < table.shape[1]; ++column, ++scores)
            if (*scores > confidence)
                add({*scores, anchor, listed ? int(std::lrint(listed[anchor])) : column, 0});
}

void ObjectFinder::add(const Candidate& candidate) {
    if (candidates_.size() == 2 * kMaxCandidates)
        keep_best();
    candidates_.push_back(candidate);
}

void ObjectFinder::keep_best() {
    if (candidates_.size() > kMaxCandidates) {
        std::nth_element(candidates_.begin(), candidates_.begin() + kMaxCandidates, candidates_.end());
        candidates_.resize(kMaxCandidates);
    }
}

void ObjectFinder::decode(Values& values, const Candidate& candidate, bool is_box, float* results) const {
    if (detector_.decoding == Decoding::ThresholdFirst) {
        const AnchorGroup& group = detector_.groups[candidate.group];
        const int pixel = (candidate.anchor - group.first_anchor) / group.anchor_step;
        (is_box ? group.box : group.keypoints)(ports_.data(), constants_.at<float>(0), pixel, results);
    } else {
        const Tensor& table = values[is_box ? detector_.boxes : detector_.keypoints];
        std::copy_n(table.as<float>() + candidate.anchor * table.shape[1], table.shape[1], results);
    }
}

void ObjectFinder::suppress(Values& values, float iou) {
    const auto count = size_t(detector_.keypoint_count);
    for (const Candidate& candidate : candidates_) {
        gf_object object{{}, candidate.score, candidate.class_id, detector_.keypoint_count, nullptr};
        decode(values, candidate, true, object.box);
        const auto covers = [&](const gf_object& better) {
            return better.class_id == object.class_id && overlap(better.box, object.box) > iou;
        };
        if (detector_.decoding != Decoding::Listed && std::any_of(objects_.begin(), objects_.end(), covers))
            continue;
        if (count) {
            gf_keypoint* keypoints = &keypoints_[objects_.size() * count];
            decode(values, candidate, false, keypoint_numbers_.data());
            std::memcpy(keypoints, keypoint_numbers_.data(), count * sizeof(gf_keypoint));
            object.keypoints = keypoints;
        }
        objects_.push_back(object);
        if (objects_.size() == GF_MAX_OBJECTS)
            break;
    }
}

void ObjectFinder::find_peaks(const Tensor& maps, float confidence) {
    const int64_t height = maps.shape[1], width = maps.shape[2];
    const float across = float(definition_.image.width) / float(width);
    const float down = float(definition_.image.height) / float(height);
    float total = 0;
    for (int joint = 0; joint < detector_.keypoint_count; ++joint) {
        const float* map = maps.as<float>() + joint * height * width;
        const float* peak = std::max_element(map, map + height * width);
        const int64_t x = (peak - map) % width, y = (peak - map) / width;
        keypoints_[size_t(joint)] = {(float(x) + nudge(peak, 1, x, width)) * across,
                                     (float(y) + nudge(peak, width, y, height)) * down, *peak};
        total += *peak;
    }
    if (const float score = total / float(detector_.keypoint_count); score > confidence)
        objects_.push_back({{}, score, 0, detector_.keypoint_count, keypoints_.data()});
}

} // namespace graphfix
