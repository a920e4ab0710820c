// Reads a finished run's maps at the frame's own pixels: masks, classes, depths and pictures. It follows maps.py.
#pragma once

#include "placement.h"
#include "upsampler.h"
#include "values.h"

#include <optional>

namespace graphfix {

class MapReader {
  public:
    MapReader(const gf_definition& definition, const Memory& constants);

    // Before the first mask of a run.
    void forget_prototypes() { std::fill(is_ready_.begin(), is_ready_.end(), 0); }

    gf_map mask_area(const Placement& placement, const gf_object& object) const;
    void write_mask(Values& values, const Placement& placement, const gf_map& area, const float* weights,
                    uint8_t* pixels);

    gf_map whole_area(const Placement& placement) const;
    void write_whole(Values& values, const Placement& placement, const gf_map& area, void* pixels);

  private:
    // The two cells that a pixel lies between, and how far it is towards the second.
    struct Tap {
        int low, high;
        float weight;
        bool is_seen;
    };

    // Along one axis: cell = pixel * scale + offset.
    struct Line {
        double scale, offset;
        int cells;

        Tap tap(int pixel) const;
    };

    // Some columns of the result that lie on the map. `last` is outside them. `starts_` has the first in each cell.
    struct Columns {
        int first, last, first_cell, last_cell;
    };

    Line line(const Axis& axis, int input, int cells, int pixels) const;
    template <typename Write> void for_each_row(const Line& across, const Line& down, const gf_map& area, Write write);
    template <typename Uniform, typename Each>
    void write_runs(uint8_t* row, const Columns& columns, Uniform uniform, Each each) const;
    const float* prototypes_at(int row, int block);
    void find_classes(const float* scores);
    void find_winners(const float* scores, int channels, int height, int width, float background, uint8_t* winners);
    void scores_at(const float* scores, int row, int column, float* results) const;
    void write_classes(const float* scores, const Columns& columns, const Tap& y, uint8_t* row) const;
    template <typename T> void write_values(const float* maps, const Columns& columns, const Tap& y, T* row);

    const Image& image_;
    const Decoder& decoder_;
    const Memory& constants_;
    const int channels_, height_, width_, blocks_;
    std::optional<Upsampler> upsampler_;
    std::vector<Tap> taps_;
    std::vector<int> starts_;
    std::vector<float> blend_, sums_;
    std::vector<uint8_t> classes_, classes_of_cells_;
    // Prototypes are read once a run, a vector of cells at a time, and only where a box lies.
    std::vector<uint8_t> is_ready_;
    Memory cells_;
    std::vector<Output*> outputs_;
    std::vector<size_t> steps_;
    const float* floats_ = nullptr;
    Output *two_logits_ = nullptr, *difference_ = nullptr;
};

} // namespace graphfix
