// The few vector operations that the library needs beyond the compiler's own, for AVX2 and NEON. Both give the same
// bits.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "graphfix needs AArch64, or x86-64 with -mavx2 -mfma"
#endif

namespace graphfix::simd {

#ifdef __AVX2__
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));

template <typename T> T load(const void* address) {
    T value;
    std::memcpy(&value, address, sizeof value);
    return value;
}

template <typename T> void store(void* address, T value) { std::memcpy(address, &value, sizeof value); }

inline Floats all(float value) { return value - Floats{}; }
inline Floats low_halves(Words words) { return __builtin_convertvector(Ints(words & 0xFFFF), Floats); }
inline Floats high_halves(Words words) { return __builtin_convertvector(Ints(words >> 16), Floats); }

#ifdef __AVX2__

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats clamp(Floats a, float low, float high) { return _mm256_min_ps(_mm256_max_ps(a, all(low)), all(high)); }
inline Floats rounded(Floats a) { return _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
inline Words nearest(Floats a) { return Words(_mm256_cvtps_epi32(a)); }

// Each word holds two int16. The sum of the products of the low halves and of the high halves.
inline Words pair_products(Words a, Words b) { return Words(_mm256_madd_epi16(__m256i(a), __m256i(b))); }

// The low `kBytes` of each word, side by side. It may write up to 16 bytes past them.
template <int kBytes> void store_low_bytes(uint8_t* address, Words words) {
    const __m128i order = kBytes == 3 ? _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0)
                                      : _mm_setr_epi8(0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    const __m256i packed = _mm256_shuffle_epi8(__m256i(words), _mm256_broadcastsi128_si256(order));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(address), _mm256_castsi256_si128(packed));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(address + 4 * kBytes), _mm256_extracti128_si256(packed, 1));
}

#else

inline Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats clamp(Floats a, float low, float high) { return vminq_f32(vmaxq_f32(a, all(low)), all(high)); }
inline Floats rounded(Floats a) { return vrndnq_f32(a); }
inline Words nearest(Floats a) { return Words(vcvtnq_s32_f32(a)); }

inline Words pair_products(Words a, Words b) {
    const auto left = int16x8_t(a), right = int16x8_t(b);
    return Words(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right)));
}

template <int kBytes> void store_low_bytes(uint8_t* address, Words words) {
    static const uint8_t kOfThree[16] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14}, kOfOne[16] = {0, 4, 8, 12};
    vst1q_u8(address, vqtbl1q_u8(uint8x16_t(words), vld1q_u8(kBytes == 3 ? kOfThree : kOfOne)));
}

#endif

template <size_t... kLane> Words gather(const uint16_t* row, const int32_t* offsets, std::index_sequence<kLane...>) {
    return Words{load<uint32_t>(row + offsets[kLane])...};
}

// For each lane, the two neighbouring samples at its offset.
inline Words gather(const uint16_t* row, const int32_t* offsets) {
    return gather(row, offsets, std::make_index_sequence<kLanes>());
}

} // namespace graphfix::simd
