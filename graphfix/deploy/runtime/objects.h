// Finds the objects of a finished run: scores above the threshold first, then their boxes, then suppression.
#pragma once

#include "placement.h"
#include "values.h"

namespace graphfix {

class ObjectFinder {
  public:
    ObjectFinder(const gf_definition& definition, const Memory& constants);

    const std::vector<gf_object>& find(Values& values, const Placement& placement, float confidence, float iou);

  private:
    struct Candidate {
        float score;
        int anchor, class_id, group;

        // Better first. Ties go as in graphfix's own decoders.
        bool operator<(const Candidate& other) const;
    };

    void scan_bytes(int group, float confidence);
    void scan_floats(Values& values, float confidence);
    void add(const Candidate& candidate);
    void keep_best();
    void decode(Values& values, const Candidate& candidate, bool is_box, float* results) const;
    void suppress(Values& values, float iou);
    void find_peaks(const Tensor& maps, float confidence);
    float look_up(const Lookup& lookup, int pixel) const;

    const gf_definition& definition_;
    const Detector& detector_;
    const Memory& constants_;
    std::vector<const int8_t*> ports_;
    std::vector<size_t> port_channels_;
    std::vector<Candidate> candidates_;
    std::vector<gf_object> objects_;
    std::vector<gf_keypoint> keypoints_;
    std::vector<float> keypoint_numbers_;
};

} // namespace graphfix
