// The kernel, for any way to multiply. Each lane of a vector is a query, so a softmax never looks across lanes.
//
// All sums are of integers, with weights of 14 bits, so every processor gives the same bytes. `Products` has:
//   Element, kDepth   what it multiplies, and how many pairs one instruction adds into a lane
//   kQueryOffset      what makes a query's byte fit that
//   kDigits           the elements that a weight takes
//   kVectors, kSums   the vectors of queries in a block, and the sums that stay in registers
//   Ints, Bits, Floats, Operand; `multiply_add`, `add`, and `store`, which packs a vector of each of kDepth numbers
//
// It is compiled for instructions that the processor may lack, so it shares no inline function with other files.
#pragma once

#include "attention.h"

namespace graphfix::attention {
namespace {

template <typename Products> class Kernel {
    using Element = typename Products::Element;
    using Ints = typename Products::Ints;
    using Floats = typename Products::Floats;
    using Operand = typename Products::Operand;
    static constexpr int kDepth = Products::kDepth, kDigits = Products::kDigits, kVectors = Products::kVectors;
    static constexpr int kLanes = sizeof(Ints) / 4, kBlock = kVectors * kLanes, kDigitBits = 7;
    static constexpr int kKeysInASum = 1024; // More could overflow 32 bits.
    static constexpr float kLowest = -3e38f,
                           kRounder = 12582912; // Adding this leaves the nearest integer in the low bits.
    static constexpr int kDithers = 256;
    static_assert(kMostQueries % kBlock == 0);

  public:
    explicit Kernel(const Head& head)
        : head_(head), keys_(up_to(head.keys, kPadding)), depth_(up_to(head.depth, kDepth)),
          channels_(up_to(head.channels, kPadding)) {
        for (int key = 0; key < kDithers; ++key) // By the golden ratio, so that any run of keys is spread evenly.
            dithers_[key] = (float(key * 159 % kDithers) + 0.5f) / kDithers - 0.5f;
    }

    void run() {
        pack_keys_and_values();
        for (int first = 0; first < head_.queries; first += kBlock) {
            const int count = head_.queries - first < kBlock ? head_.queries - first : kBlock;
            Floats best[kVectors], totals[kVectors];
            pack_queries(first, count);
            find_logits(first, best);
            find_weights(best, totals);
            mix_values();
            write(first, count, totals);
        }
    }

  private:
    static int up_to(int count, int multiple) { return (count + multiple - 1) / multiple * multiple; }
    static Floats larger(Floats a, Floats b) { return a > b ? a : b; }
    static Floats as_floats(Ints values) { return __builtin_convertvector(values, Floats); }
    static Ints nearest(Floats values) { return Ints(values + kRounder) - Ints(Floats{} + kRounder); }

    // Just under 2^14 times 2^x, for x of at most 0. The polynomial is within 0.011%.
    // Plain rounding would lose the many small weights beside one large one, so each key has its own threshold.
    static Ints weight(Floats x, float dither) {
        const Floats power = larger(x + 13.999f, Floats{} - 12), shifted = power + kRounder;
        const Floats rest = power - (shifted - kRounder);
        const auto next = [&](Floats sum, float term) { return Products::multiply_add(sum, rest, Floats{} + term); };
        const Floats near_one = next(next(next(Floats{} + 0.05500893f, 0.24221097f), 0.69328293f), 1);
        using Bits = typename Products::Bits;
        return nearest(Floats(Bits(near_one) + (Bits(shifted) << 23)) +
                       dither); // The rounder's own bits are shifted out.
    }

    // sums[row][vector] gets the product of a vector of packed columns with a row of plain elements.
    template <int kRows, int kCount>
    [[gnu::always_inline]] static void multiply(Ints (&sums)[kRows][kCount], const Operand* columns,
                                                const Element* rows, ptrdiff_t stride, int length) {
        for (int at = 0; at < length; at += kDepth, columns += kCount)
#pragma GCC unroll 8
            for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 8
                for (int vector = 0; vector < kCount; ++vector)
                    sums[row][vector] = Products::add(sums[row][vector], columns[vector], rows + row * stride + at);
    }

    static void gather(Element* __restrict to, const int8_t* __restrict from, const int32_t* __restrict offsets,
                       int count, int padded_count) {
#pragma GCC unroll 8
        for (int at = 0; at < count; ++at)
            to[at] = from[offsets[at]];
        for (int at = count; at < padded_count; ++at)
            to[at] = 0;
    }

    // Of the zero points, only the queries' matters to a softmax, as a term for each key.
    void pack_keys_and_values() const {
        for (int key = 0; key < keys_; ++key) {
            Element* row = static_cast<Element*>(head_.packed_keys) + ptrdiff_t(key) * depth_;
            const bool is_real = key < head_.keys;
            gather(row, head_.key.data + (is_real ? head_.key.rows[key] : 0), head_.key.columns,
                   is_real ? head_.depth : 0, depth_);
            int32_t sum = 0;
            for (int at = 0; at < depth_; ++at)
                sum += row[at];
            head_.key_terms[key] = -sum * (head_.query_zero + Products::kQueryOffset);
        }
        for (int channel = 0; channel < channels_; ++channel) {
            const bool is_real = channel < head_.channels;
            gather(static_cast<Element*>(head_.packed_values) + ptrdiff_t(channel) * keys_,
                   head_.value.data + (is_real ? head_.value.columns[channel] : 0), head_.value.rows,
                   is_real ? head_.keys : 0, keys_);
        }
    }

    void pack_queries(int first, int count) const {
        Element* __restrict packed = static_cast<Element*>(head_.packed_queries);
        const int32_t* __restrict columns = head_.query.columns;
        const int depth = head_.depth;
        __builtin_memset(packed, 0, size_t(depth_) * kBlock * sizeof(Element));
        for (int lane = 0; lane < count; ++lane) {
            const int8_t* __restrict row = head_.query.data + head_.query.rows[first + lane];
#pragma GCC unroll 8
            for (unsigned at = 0; at < unsigned(depth); ++at)
                packed[(at / kDepth * kBlock + unsigned(lane)) * kDepth + at % kDepth] =
                    Element(row[columns[at]] + Products::kQueryOffset);
        }
    }

    void find_logits(int first, Floats (&best)[kVectors]) const {
        constexpr int kRows = Products::kSums / kVectors;
        const Head head = head_;
        const ptrdiff_t bias_stride = up_to(head.queries, kMostQueries);
        Floats* __restrict logits = reinterpret_cast<Floats*>(head.logits);
        Floats most[kVectors];
        for (Floats& each : most)
            each = Floats{} + kLowest;
        for (int key = 0; key < keys_; key += kRows) {
            Ints sums[kRows][kVectors];
#pragma GCC unroll 8
            for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 8
                for (int vector = 0; vector < kVectors; ++vector)
                    sums[row][vector] = Ints{} + head.key_terms[key + row];
            multiply(sums, static_cast<const Operand*>(head.packed_queries),
                     static_cast<const Element*>(head.packed_keys) + ptrdiff_t(key) * depth_, depth_, depth_);
#pragma GCC unroll 8
            for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 8
                for (int vector = 0; vector < kVectors; ++vector) {
                    Floats logit = as_floats(sums[row][vector]) * head.to_logit, bias;
                    if (key + row >= head.keys) {
                        logit = Floats{} + kLowest;
                    } else if (head.bias) {
                        __builtin_memcpy(&bias, head.bias + (key + row) * bias_stride + first + vector * kLanes,
                                         sizeof bias);
                        logit += bias;
                    }
                    most[vector] = larger(most[vector], *logits++ = logit);
                }
        }
        for (int vector = 0; vector < kVectors; ++vector)
            best[vector] = most[vector];
    }

    void find_weights(const Floats (&best)[kVectors], Floats (&totals)[kVectors]) const {
        for (int vector = 0; vector < kVectors; ++vector) {
            const Floats* __restrict logits = reinterpret_cast<const Floats*>(head_.logits) + vector;
            Operand* __restrict packed = static_cast<Operand*>(head_.weights) + vector * kDigits;
            const Floats most = best[vector];
            Ints total{};
            for (int key = 0, keys = keys_; key < keys; key += kDepth, packed += kVectors * kDigits) {
                const float* dithers = dithers_ + (key & (kDithers - 1));
                Ints weights[kDepth];
#pragma GCC unroll 4
                for (int at = 0; at < kDepth; ++at, logits += kVectors)
                    total += weights[at] = weight(*logits - most, dithers[at]);
                Products::store(packed, weights);
            }
            totals[vector] = as_floats(total);
        }
    }

    void mix_values() const {
        constexpr int kCount = kVectors * kDigits, kRows = Products::kSums / kCount;
        for (int channel = 0; channel < channels_; channel += kRows)
            for (int key = 0; key < keys_; key += kKeysInASum) {
                Ints sums[kRows][kCount] = {};
                multiply(sums, static_cast<const Operand*>(head_.weights) + ptrdiff_t(key) / kDepth * kCount,
                         static_cast<const Element*>(head_.packed_values) + ptrdiff_t(channel) * keys_ + key, keys_,
                         keys_ - key < kKeysInASum ? keys_ - key : kKeysInASum);
                Floats* kept = reinterpret_cast<Floats*>(head_.sums) + channel * kVectors;
#pragma GCC unroll 8
                for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 8
                    for (int vector = 0; vector < kVectors; ++vector, ++kept) {
                        Ints sum = sums[row][vector * kDigits];
                        if constexpr (kDigits == 2)
                            sum += sums[row][vector * kDigits + 1] * (1 << kDigitBits);
                        *kept = key ? *kept + as_floats(sum) : as_floats(sum);
                    }
            }
    }

    void write(int first, int count, const Floats (&totals)[kVectors]) const {
        const Head head = head_;
        for (int vector = 0; vector < kVectors; ++vector) {
            const Floats gain = head.gain / totals[vector];
            for (int channel = 0; channel < head.channels; ++channel) {
                Floats& each = reinterpret_cast<Floats*>(head.sums)[channel * kVectors + vector];
                const Floats value = larger(each * gain + head.offset, Floats{} - 128);
                each = -larger(-value, Floats{} - 127) + kRounder; // Its low byte is now the result.
            }
        }
        for (int lane = 0; lane < count; ++lane) {
            int8_t* __restrict row = head.result.data + head.result.rows[first + lane];
            const char* __restrict low_bytes = reinterpret_cast<const char*>(head.sums + lane);
#pragma GCC unroll 8
            for (int channel = 0; channel < head.channels; ++channel)
                row[head.result.columns[channel]] = int8_t(low_bytes[ptrdiff_t(channel) * kBlock * 4]);
        }
    }

    const Head& head_;
    const int keys_, depth_, channels_;
    float dithers_[kDithers];
};

template <typename T> T word_at(const void* address) {
    T word;
    __builtin_memcpy(&word, address, sizeof word);
    return word;
}

} // namespace
} // namespace graphfix::attention
