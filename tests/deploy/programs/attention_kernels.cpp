// Runs the attention kernels on seeded heads of many sizes. Prints a checksum of each kernel's bytes, and how far the
// first is from double precision. With an argument, the second kernel is left out.
#include "attention.h"
#include "memory.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

using namespace graphfix::attention;

namespace {

std::mt19937 numbers(1);

template <typename T> T* room(int count) {
    static std::vector<graphfix::Memory> kept;
    return kept.emplace_back(size_t(count) * sizeof(T)).at<T>(0);
}

template <typename Byte> Matrix<Byte> matrix(int rows, int columns, int spread) {
    int8_t* data = room<int8_t>(rows * columns);
    int32_t *down = room<int32_t>(rows), *across = room<int32_t>(columns);
    std::generate_n(data, rows * columns,
                    [&] { return int8_t(spread ? int(numbers() % unsigned(spread)) - spread / 2 : -128); });
    const bool is_by_row = numbers() % 2;
    for (int row = 0; row < rows; ++row)
        down[row] = row * (is_by_row ? columns : 1);
    for (int column = 0; column < columns; ++column)
        across[column] = column * (is_by_row ? 1 : rows);
    return {data, down, across};
}

template <typename Byte> int at(const Matrix<Byte>& of, int row, int column) {
    return of.data[of.rows[row] + of.columns[column]];
}

// With a spread of 0 for the values, every sum is as large as it can be.
Head head_of(int queries, int keys, int depth, int channels, float sharpness, bool has_bias, int spread) {
    Head head{};
    head.queries = queries, head.keys = keys, head.depth = depth, head.channels = channels;
    head.query = matrix<const int8_t>(queries, depth, 256);
    head.key = matrix<const int8_t>(keys, depth, 256);
    head.value = matrix<const int8_t>(keys, channels, spread);
    head.result = matrix<int8_t>(queries, channels, 1);
    if (const int count = keys * padded(queries, kMostQueries); has_bias) {
        float* bias = room<float>(count);
        std::generate_n(bias, count, [] { return numbers() % 9 ? float(numbers() % 9) : -1e30f; });
        head.bias = bias;
    }
    head.query_zero = int(numbers() % 256) - 128;
    head.to_logit = sharpness / 5500 / std::sqrt(float(depth));
    head.gain = spread ? 1.3f : 0.5f, head.offset = 3.3f;
    head.packed_queries = room<int16_t>(kMostQueries * padded(depth));
    head.packed_keys = room<int16_t>(padded(keys) * padded(depth));
    head.packed_values = room<int16_t>(padded(keys) * padded(channels));
    head.weights = room<int16_t>(kMostQueries * padded(keys));
    head.key_terms = room<int32_t>(padded(keys));
    head.logits = room<float>(kMostQueries * padded(keys));
    head.sums = room<float>(kMostQueries * padded(channels));
    return head;
}

// One key is far above thousands of equal ones, whose values are all alike.
Head with_a_sink(int keys, float height) {
    Head head = head_of(2, keys, 4, 3, 0, false, 0);
    float* bias = room<float>(keys * kMostQueries);
    std::fill_n(std::fill_n(bias, kMostQueries, height), (keys - 1) * kMostQueries, 0);
    for (int channel = 0; channel < head.channels; ++channel)
        const_cast<int8_t*>(head.value.data)[head.value.rows[0] + head.value.columns[channel]] = 127;
    head.bias = bias, head.gain = 0.9f;
    return head;
}

double largest_error(const Head& head) {
    double largest = 0;
    for (int query = 0; query < head.queries; ++query) {
        std::vector<double> weights;
        for (int key = 0; key < head.keys; ++key) {
            double product = 0;
            for (int index = 0; index < head.depth; ++index)
                product += (at(head.query, query, index) - head.query_zero) * at(head.key, key, index);
            weights.push_back(product * head.to_logit +
                              (head.bias ? head.bias[key * padded(head.queries, kMostQueries) + query] : 0));
        }
        const double best = *std::max_element(weights.begin(), weights.end());
        for (double& each : weights)
            each = std::exp2(each - best);
        const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
        for (int channel = 0; channel < head.channels; ++channel) {
            double sum = 0;
            for (int key = 0; key < head.keys; ++key)
                sum += weights[size_t(key)] * at(head.value, key, channel);
            const double wanted = std::clamp(sum / total * head.gain + head.offset, -128.0, 127.0);
            largest = std::max(largest, std::abs(at(head.result, query, channel) - wanted));
        }
    }
    return largest;
}

} // namespace

int main(int count, char**) {
    std::vector<Head> heads{head_of(40, 400, 32, 64, 3, false, 256), head_of(3, 2500, 8, 5, 0, false, 0),
                            head_of(9, 1600, 32, 32, 4, false, 256), head_of(1, 1, 1, 1, -2, false, 256)};
    for (int height = 12; height < 21; ++height)
        heads.push_back(with_a_sink(height % 2 ? 6400 : 1600, float(height) + 0.15f));
    for (int index = 0; index < 40; ++index) {
        int sizes[4];
        std::generate_n(sizes, 4, [] { return int(numbers() % 70) + 1; });
        heads.push_back(head_of(sizes[0], sizes[1], sizes[2], sizes[3], float(index % 20 - 5), index % 3 == 0, 256));
    }
    double error = 0;
    for (int kernel = 0; kernel < 3 - count; ++kernel) {
        uint64_t checksum = 0;
        for (const Head& head : heads) {
            std::fill_n(head.result.data, head.queries * head.channels, 0);
            kernel ? with_bytes(head) : with_shorts(head);
            for (int index = 0; index < head.queries * head.channels; ++index)
                checksum = checksum * 1099511628211u + uint8_t(head.result.data[index]);
            error = kernel ? error : std::max(error, largest_error(head));
        }
        std::printf("%llx ", static_cast<unsigned long long>(checksum));
    }
    std::printf("%.3f\n", error);
}
