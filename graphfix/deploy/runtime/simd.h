// The few vector operations that the library needs beyond the compiler's own, for AVX2 and NEON. Both give the same
// bits.
#pragma once

#include <cmath>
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
constexpr int kShorts = 2 * kLanes, kBytes = 4 * kLanes;
// A shuffle of bytes stays within a window.
constexpr int kWindowBytes = 16, kWindows = kBytes / kWindowBytes;

typedef float Floats __attribute__((vector_size(kBytes)));
typedef uint32_t Words __attribute__((vector_size(kBytes)));
typedef int16_t Shorts __attribute__((vector_size(kBytes)));
typedef int8_t Bytes __attribute__((vector_size(kBytes)));

struct Pairs {
    Shorts first, second;
};

// A float for each of kBytes.
struct Quad {
    Floats at[4];
};

template <typename T> T load(const void* address) {
    T value;
    std::memcpy(&value, address, sizeof value);
    return value;
}

template <typename T> void store(void* address, T value) { std::memcpy(address, &value, sizeof value); }

inline Shorts all(double value) {
    const auto nearest = int16_t(std::lrint(value));
    return nearest + Shorts{};
}

// A factor for `scaled`, between -1 and 1.
inline Shorts fraction(double value) { return all(value * 32768); }

#ifdef __AVX2__

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

// Each word holds two int16. The sum of the products of the low halves and of the high halves.
inline Words pair_products(Words a, Words b) { return Words(_mm256_madd_epi16(__m256i(a), __m256i(b))); }

// Times a `fraction`. Halves round up.
inline Shorts scaled(Shorts a, Shorts factor) { return Shorts(_mm256_mulhrs_epi16(__m256i(a), __m256i(factor))); }

// The first window and the last, each at its own address.
inline Bytes load_windows(const void* first, const void* last) {
    return Bytes(_mm256_set_m128i(load<__m128i>(last), load<__m128i>(first)));
}
inline void store_windows(void* first, void* last, Shorts values) {
    store(first, _mm256_castsi256_si128(__m256i(values)));
    store(last, _mm256_extracti128_si256(__m256i(values), 1));
}

// Where in its window `blend_pairs` looks for one side of a pair.
constexpr int pair_byte(int pair, int side) { return 2 * pair + side; }

// Picks pairs of unsigned bytes from each window, and sums each by two unsigned weights that make 256. Less 32768.
inline Shorts blend_pairs(Bytes windows, Bytes picks, Bytes weights) {
    return Shorts(_mm256_maddubs_epi16(__m256i(weights), _mm256_shuffle_epi8(__m256i(windows ^ -128), __m256i(picks))));
}

// The first of each pair, and the second.
inline Pairs load_pairs(const int16_t* pairs) {
    const __m256i order =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i a = _mm256_shuffle_epi8(__m256i(load_windows(pairs, pairs + 16)), order);
    const __m256i b = _mm256_shuffle_epi8(__m256i(load_windows(pairs + 8, pairs + 24)), order);
    return {Shorts(_mm256_unpacklo_epi64(a, b)), Shorts(_mm256_unpackhi_epi64(a, b))};
}

// Divided by a power of two, rounded as by `scaled`, and clipped.
template <int kDivisor> Bytes narrowed(Shorts first, Shorts second) {
    const Shorts factor = Shorts(_mm256_set1_epi16(32768 / kDivisor));
    const __m256i packed = _mm256_packs_epi16(__m256i(scaled(first, factor)), __m256i(scaled(second, factor)));
    return Bytes(_mm256_permute4x64_epi64(packed, 0b11011000));
}

// One byte of each in turn.
inline void store_triples(int8_t* address, Bytes a, Bytes b, Bytes c) {
    // Three windows of triples hold byte i of `a` at 3 * i. No two of those fall on the same place in a window.
    const auto both = [](__m128i window) { return _mm256_broadcastsi128_si256(window); };
    const __m256i order = both(_mm_setr_epi8(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5));
    const __m256i x = _mm256_shuffle_epi8(__m256i(a), order);
    const __m256i y = _mm256_shuffle_epi8(__m256i(b), _mm256_alignr_epi8(order, order, 15));
    const __m256i z = _mm256_shuffle_epi8(__m256i(c), _mm256_alignr_epi8(order, order, 14));
    const __m256i seconds = both(_mm_setr_epi8(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0));
    const __m256i thirds = _mm256_slli_si256(seconds, 1);
    const auto in_turn = [&](__m256i first, __m256i second, __m256i third) {
        return _mm256_blendv_epi8(_mm256_blendv_epi8(first, second, seconds), third, thirds);
    };
    const __m256i start = in_turn(x, y, z), middle = in_turn(y, z, x), end = in_turn(z, x, y);
    store(address, _mm256_permute2x128_si256(start, middle, 0x20));
    store(address + 32, _mm256_permute2x128_si256(end, start, 0x30));
    store(address + 64, _mm256_permute2x128_si256(middle, end, 0x31));
}

inline Quad load_as_floats(const int8_t* bytes) {
    const auto part = [&](int at) {
        return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_set_epi64x(0, load<int64_t>(bytes + at))));
    };
    return {{part(0), part(8), part(16), part(24)}};
}

// Clipped. Halves round to even.
inline Bytes nearest_bytes(const Quad& values) {
    // What is too large for int32 would turn negative.
    const auto whole = [&](int at) { return _mm256_cvtps_epi32(_mm256_min_ps(values.at[at], _mm256_set1_ps(127))); };
    const auto pair = [&](int at) { return _mm256_packs_epi32(whole(at), whole(at + 1)); };
    return Bytes(
        _mm256_permutevar8x32_epi32(_mm256_packs_epi16(pair(0), pair(2)), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

#else

inline Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

inline Words pair_products(Words a, Words b) {
    const auto left = int16x8_t(a), right = int16x8_t(b);
    return Words(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right)));
}

inline Shorts scaled(Shorts a, Shorts factor) { return vqrdmulhq_s16(a, factor); }

inline Bytes load_windows(const void* first, const void*) { return load<Bytes>(first); }
inline void store_windows(void* first, void*, Shorts values) { store(first, values); }

constexpr int pair_byte(int pair, int side) { return pair + 8 * side; }

inline Shorts blend_pairs(Bytes windows, Bytes picks, Bytes weights) {
    const uint8x16_t picked = vqtbl1q_u8(uint8x16_t(windows), uint8x16_t(picks)), by = uint8x16_t(weights);
    return Shorts(vmlal_high_u8(vmull_u8(vget_low_u8(picked), vget_low_u8(by)), picked, by) ^ 0x8000);
}

inline Pairs load_pairs(const int16_t* pairs) {
    const int16x8x2_t both = vld2q_s16(pairs);
    return {both.val[0], both.val[1]};
}

template <int kDivisor> Bytes narrowed(Shorts first, Shorts second) {
    constexpr int kShift = __builtin_ctz(kDivisor);
    return vqrshrn_high_n_s16(vqrshrn_n_s16(first, kShift), second, kShift);
}

inline void store_triples(int8_t* address, Bytes a, Bytes b, Bytes c) { vst3q_s8(address, (int8x16x3_t{{a, b, c}})); }

inline Quad load_as_floats(const int8_t* bytes) {
    const int16x8_t low = vmovl_s8(vld1_s8(bytes)), high = vmovl_s8(vld1_s8(bytes + 8));
    return {{vcvtq_f32_s32(vmovl_s16(vget_low_s16(low))), vcvtq_f32_s32(vmovl_high_s16(low)),
             vcvtq_f32_s32(vmovl_s16(vget_low_s16(high))), vcvtq_f32_s32(vmovl_high_s16(high))}};
}

inline Bytes nearest_bytes(const Quad& values) {
    const auto pair = [&](int at) {
        return vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(values.at[at])), vcvtnq_s32_f32(values.at[at + 1]));
    };
    return vqmovn_high_s16(vqmovn_s16(pair(0)), pair(2));
}

#endif

} // namespace graphfix::simd
