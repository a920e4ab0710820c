// Softmax attention from int8 to int8, in one kernel. attention.py describes its inputs.
#pragma once

#include <cstddef>
#include <cstdint>

namespace graphfix::attention {

// Rows of bytes that lie anywhere in a tensor: an element is at its row's offset plus its column's.
template <typename Byte> struct Matrix {
    Byte* data;
    const int32_t *rows, *columns;
};

// Keys and channels are padded to multiples of the first, and queries are taken at most the second at a time.
constexpr int kPadding = 8, kMostQueries = 32;
constexpr int padded(int count, int multiple = kPadding) { return (count + multiple - 1) / multiple * multiple; }

// One head of one window.
struct Head {
    int queries, keys, depth, channels;
    Matrix<const int8_t> query, key, value;
    Matrix<int8_t> result;
    const float* bias; // Or null. For each key, one for each query, padded to kMostQueries.
    int query_zero;
    float to_logit, gain, offset; // Logits are in powers of two. A result is gain * mean + offset.

    // Working memory, with two bytes for each element.
    void *packed_queries, *packed_keys, *packed_values, *weights;
    int32_t* key_terms;
    float *logits, *sums;
};

// They give the same bytes. The second needs AVX-512 VNNI, or Arm's dot products.
void with_shorts(const Head& head);
void with_bytes(const Head& head);

} // namespace graphfix::attention
