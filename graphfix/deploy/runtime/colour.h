// How YUV stands for RGB, in both directions.
#pragma once

#include "graphfix.h"

namespace graphfix {

// Levels are from 0 to 255, and are neither rounded nor clipped here.
struct Colours {
    static constexpr double kNoChroma = 128;

    double kr, kg, kb;               // Each colour's share of luma.
    double black;                    // Its Y.
    double luma_scale, chroma_scale; // Levels of Y, and of U or V, for one of RGB.

    // Rows are R, G and B. Columns are Y - black, U - kNoChroma and V - kNoChroma.
    struct Matrix {
        double at[3][3];
    };
    constexpr Matrix to_rgb() const {
        const double y = 1 / luma_scale, u = 2 * (1 - kb) / chroma_scale, v = 2 * (1 - kr) / chroma_scale;
        return {{{y, 0, v}, {y, -u * kb / kg, -v * kr / kg}, {y, u, 0}}};
    }

    // Its inverse: rows are Y - black, U - kNoChroma and V - kNoChroma.
    constexpr Matrix to_yuv() const {
        const double y = luma_scale, u = chroma_scale / (2 * (1 - kb)), v = chroma_scale / (2 * (1 - kr));
        return {{{y * kr, y * kg, y * kb}, {-u * kr, -u * kg, u * (1 - kb)}, {v * (1 - kr), -v * kg, -v * kb}}};
    }
};

// For a gf_matrix and a gf_range.
constexpr Colours colours(int matrix, int range) {
    const double kr = matrix == GF_BT709 ? 0.2126 : 0.299, kb = matrix == GF_BT709 ? 0.0722 : 0.114;
    return range == GF_FULL_RANGE ? Colours{kr, 1 - kr - kb, kb, 0, 1, 1}
                                  : Colours{kr, 1 - kr - kb, kb, 16, 219.0 / 255, 224.0 / 255};
}

} // namespace graphfix
