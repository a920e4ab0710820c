// Finds the objects of a finished run: scores above the threshold first, then their boxes, then suppression.
#pragma once

#include "placement.h"
#include "values.h"

namespace graphfix {

struct Selection {
    float confidence, iou;
    bool is_multi_label;
};

class ObjectFinder {
  public:
    ObjectFinder(const gf_definition& definition, const Memory& constants);

    const std::vector<gf_object>& find(Values& values, const Placement& placement, const Selection& selection);
    const std::vector<gf_object>& objects() const { return objects_; }
    const float* details(size_t object) const { return &details_[object * size_t(decoder_.detail_count())]; }

  private:
    struct Candidate {
        float score, best; // The second is its anchor's best score where that decides ties, and else zero.
        int anchor, class_id, group;

        // Better first. Ties go as in graphfix's own decoders.
        bool operator<(const Candidate& other) const;
    };

    void scan_bytes(int group);
    void score(int group, int pixel);
    const int8_t* read(const Span& span, int pixel) const;
    void scan_floats(Values& values);
    void add(const Candidate& candidate);
    void keep_best(size_t count);
    void decode(Values& values, const Candidate& candidate, bool is_box, float* results) const;
    void suppress(Values& values);
    void find_peaks(const Tensor& maps);
    void place(gf_object& object, const Placement& placement);
    float look_up(const Lookup& lookup, int pixel) const;

    const gf_definition& definition_;
    const Decoder& decoder_;
    const Memory& constants_;
    std::vector<Output*> outputs_;
    std::vector<const int8_t*> ports_;
    std::vector<size_t> port_channels_;
    std::vector<Candidate> candidates_;
    std::vector<gf_object> objects_;
    std::vector<gf_keypoint> keypoints_;
    std::vector<float> details_;
    Selection selection_{};
};

} // namespace graphfix
