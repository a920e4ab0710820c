// Writes to the NPU's memory.
#pragma once

#include "simd.h"

namespace graphfix {

// For memory that may be uncached: each byte once, in order. memcpy promises neither.
template <size_t kWidth = simd::kBytes> void stream(int8_t* to, const int8_t* from, size_t count) {
    typedef int8_t Piece __attribute__((vector_size(kWidth), aligned(1), may_alias));
    for (; count >= kWidth; count -= kWidth, to += kWidth, from += kWidth)
        *reinterpret_cast<volatile Piece*>(to) = *reinterpret_cast<const Piece*>(from);
    if constexpr (kWidth > 1)
        stream<kWidth / 2>(to, from, count);
}

} // namespace graphfix
