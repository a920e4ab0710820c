// Attention by dot products of four bytes. A weight is two digits of 7 bits, so it does not matter which side has
// signs.
#include "attention_kernel.h"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
// A flag for this file would clash with an SDK's own -mcpu. Older assemblers want Armv8.2 named, which must not lower
// it.
#if defined(__ARM_FEATURE_JCVT) || defined(__ARM_FEATURE_SVE)
#define GF_ALLOW_DOT_PRODUCTS ".arch_extension dotprod"
#else
#define GF_ALLOW_DOT_PRODUCTS ".arch armv8.2-a+dotprod+rcpc+fp16+crypto"
#endif
#endif

namespace graphfix::attention {
namespace {

struct Bytes {
    using Element = int8_t;
    static constexpr int kDepth = 4, kDigits = 2, kVectors = 2, kSums = 16;
#ifdef __x86_64__
    static constexpr int kQueryOffset = 128;
    typedef int32_t Ints __attribute__((vector_size(64)));
    typedef uint32_t Bits __attribute__((vector_size(64)));
    typedef float Floats __attribute__((vector_size(64)));
    using Operand = Ints;

    static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
    static Ints add(Ints sums, Operand columns, const Element* row) {
        return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(columns), _mm512_set1_epi32(word_at<int32_t>(row))));
    }
#else
    static constexpr int kQueryOffset = 0;
    using Ints = int32x4_t;
    using Bits = uint32x4_t;
    using Floats = float32x4_t;
    using Operand = Ints;

    static Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
    static Ints add(Ints sums, Operand columns, const Element* row) {
        const Ints repeated = vdupq_n_s32(word_at<int32_t>(row));
#ifdef __ARM_FEATURE_DOTPROD
        return vdotq_s32(sums, int8x16_t(columns), int8x16_t(repeated));
#else
        __asm__(GF_ALLOW_DOT_PRODUCTS "\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(columns), "w"(repeated));
        return sums;
#endif
    }
#endif

    static void store(Operand* packed, const Ints* weights) {
        const Ints even = weights[0] | weights[2] << 16, odd = weights[1] | weights[3] << 16;
        packed[0] = (even & 0x007F007F) | (odd & 0x007F007F) << 8;
        packed[1] = (even >> 7 & 0x007F007F) | (odd << 1 & 0x7F007F00);
    }
};

} // namespace

void with_bytes(const Head& head) { Kernel<Bytes>(head).run(); }

} // namespace graphfix::attention
