// int8 operators on the CPU, which round as the simulator's do.
#pragma once

#include "definition.h"
#include "memory.h"

#include <vector>

namespace graphfix {

// A layer with its memory.
struct Operands {
    const Layer& layer;
    const Memory& arrays;
    const int8_t* inputs[2];
    int8_t* output;

    template <typename T> const T* array(int index) const { return arrays.at<T>(size_t(layer.arrays[index])); }
};

// Arrays: weights [outputs, rows, columns, inputs], int32 biases and float scales. Reads the taps and the clamp.
class Convolution {
  public:
    Convolution(const Layer& layer, const Memory& arrays);

    void run(const Operands& operands);

  private:
    size_t length_;
    std::vector<int16_t> weights_, patches_;
};

// The same, with weights [rows, columns, channels]. `sums` has room for a pixel.
void depthwise(const Operands& operands, int32_t* sums);
// Reads the taps and the clamp. With a shift, an average divides as the Ethos-N's does.
void pool(const Operands& operands, int32_t* sums);
// Arrays: for each row and then each column, int32 triples of two sources and the second's weight in 2048ths.
void resize(const Operands& operands);
// Copies the input to the output at `shift`, where they overlap, through a table of 256 if there is an array.
void paste(const Operands& operands);
// Two inputs, which broadcast, through a table of 256 by 256.
void combine(const Operands& operands);
void depth_to_space(const Operands& operands);

} // namespace graphfix
