// Attention by products of 16 bits, which AVX2 and every AArch64 processor have.
#include "attention_kernel.h"

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

namespace graphfix::attention {
namespace {

struct Shorts {
    using Element = int16_t;
    static constexpr int kQueryOffset = 0, kDigits = 1;
#ifdef __x86_64__
    static constexpr int kDepth = 2, kVectors = 2, kSums = 8;
    typedef int32_t Ints __attribute__((vector_size(32)));
    typedef uint32_t Bits __attribute__((vector_size(32)));
    typedef float Floats __attribute__((vector_size(32)));
    using Operand = __m256i;

    static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
    static Ints add(Ints sums, Operand columns, const Element* row) {
        return sums + Ints(_mm256_madd_epi16(columns, _mm256_set1_epi32(word_at<int32_t>(row))));
    }
    static void store(Operand* packed, const Ints* weights) { *packed = Operand(weights[0] | weights[1] << 16); }
#else
    static constexpr int kDepth = 1, kVectors = 4, kSums = 16;
    using Ints = int32x4_t;
    using Bits = uint32x4_t;
    using Floats = float32x4_t;
    using Operand = int16x4_t;

    static Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
    static Ints add(Ints sums, Operand columns, const Element* row) { return vmlal_n_s16(sums, columns, *row); }
    static void store(Operand* packed, const Ints* weights) { *packed = vmovn_s32(*weights); }
#endif
};

} // namespace

void with_shorts(const Head& head) { Kernel<Shorts>(head).run(); }

} // namespace graphfix::attention
