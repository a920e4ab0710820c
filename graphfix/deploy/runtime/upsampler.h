// A model's last upsampling, and what follows it, for single pixels of its map.
#pragma once

#include "definition.h"
#include "memory.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace graphfix {

constexpr int kMixed = -1;

inline float between(float first, float second, float weight) { return first + (second - first) * weight; }

class Upsampler {
  public:
    Upsampler(const Decoder& decoder, const Memory& constants)
        : channels(int(decoder.upsampling.shape[0])), height(int(decoder.upsampling.shape[1])),
          width(int(decoder.upsampling.shape[2])), finish_(decoder.upsampling.finish), uniform_(size_t(width)) {
        const float* position = constants.at<float>(decoder.upsampling.positions);
        for (int axis = 1; axis < 3; ++axis)
            for (int64_t index = 0; index < decoder.map_shape[axis]; ++index, ++position) {
                const int low = int(*position), last = (axis == 1 ? height : width) - 1;
                (axis == 1 ? rows_ : columns_).push_back({low, std::min(low + 1, last), *position - float(low)});
            }
    }

    // The logit that has this score.
    float logit(float score) const { return finish_ == Finish::Sigmoid ? std::log(score / (1 - score)) : score; }

    void logits_at(const float* cells, int row, int column, float* logits) const {
        const Tap &y = rows_[size_t(row)], &x = columns_[size_t(column)];
        const float *above = cells + y.low * width, *below = cells + y.high * width;
        for (int channel = 0; channel < channels; ++channel, above += height * width, below += height * width)
            logits[channel] = between(between(above[x.low], above[x.high], x.weight),
                                      between(below[x.low], below[x.high], x.weight), y.weight);
    }

    void scores_at(const float* cells, int row, int column, float* scores) const {
        logits_at(cells, row, column, scores);
        if (finish_ == Finish::Sigmoid)
            std::for_each(scores, scores + channels, [](float& each) { each = 1 / (1 + std::exp(-each)); });
        if (finish_ == Finish::Softmax) {
            float total = 0, best = *std::max_element(scores, scores + channels);
            std::for_each(scores, scores + channels, [&](float& each) { total += each = std::exp(each - best); });
            std::for_each(scores, scores + channels, [&](float& each) { each /= total; });
        }
    }

    // A class that wins at four cells wins between them too. `winner(row, column)` decides the other pixels.
    template <typename Winner> void spread(const uint8_t* of_cells, uint8_t* classes, Winner winner) {
        for (int row = 0; row < int(rows_.size()); ++row) {
            const Tap& y = rows_[size_t(row)];
            const uint8_t *above = of_cells + y.low * width, *below = of_cells + y.high * width;
            for (int cell = 0; cell < width; ++cell) {
                const int next = std::min(cell + 1, width - 1), own = above[cell];
                uniform_[size_t(cell)] = above[next] == own && below[cell] == own && below[next] == own ? own : kMixed;
            }
            for (int column = 0; column < int(columns_.size()); ++column) {
                const int own = uniform_[size_t(columns_[size_t(column)].low)];
                *classes++ = uint8_t(own == kMixed ? winner(row, column) : own);
            }
        }
    }

    const int channels, height, width; // Of the cells.

  private:
    struct Tap {
        int low, high;
        float weight;
    };

    const Finish finish_;
    std::vector<Tap> rows_, columns_;
    std::vector<int> uniform_;
};

} // namespace graphfix
