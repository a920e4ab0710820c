// Operators that choose among elements. Of equals, the earlier wins, as in onnxruntime.
#include "elements.h"

namespace graphfix::onnx {
namespace {

struct Ranked {
    double value;
    int64_t index;

    bool operator<(const Ranked& other) const {
        return value != other.value ? value > other.value : index < other.index;
    }
};

// NaN would break the order that sorting relies on.
Ranked ranked(double value, int64_t index) { return {std::isnan(value) ? -HUGE_VAL : value, index}; }

Shape reduced(const Shape& shape, unsigned axes, bool keeps_axes) {
    Shape result;
    for (int axis = 0; axis < shape.rank; ++axis)
        if (const bool is_reduced = axes >> axis & 1; keeps_axes || !is_reduced)
            result.add(is_reduced ? 1 : shape[axis]);
    return result;
}

// Attributes: keepdims and noop_with_empty_axes. The axes are a second input, in any opset.
void reduce(Call& call, double start, double (*function)(double, double)) {
    const Tensor& input = call.input(0);
    unsigned axes = 0;
    for (int64_t axis : call.has(1) ? shape_in(call.input(1)) : Shape())
        axes |= 1u << axis_of(axis, input.shape.rank);
    axes = axes || call.attributes[1] ? axes : ~0u;
    const Shape kept = reduced(input.shape, axes, true);
    const Tensor& output = call.output(0, reduced(input.shape, axes, call.attributes[0]));
    for (int64_t index = 0; index < kept.count(); ++index)
        set(output, index, start);
    for_each(input.shape, [&](int64_t index, const Shape& position) {
        const int64_t target = flat(kept, position);
        set(output, target, function(get(output, target), get(input, index)));
    });
}

// Converting to a narrow integer wraps, so its extremes are spelt out.
double extreme(const Tensor& tensor, double sign) {
    if (tensor.type == GF_UINT8 || tensor.type == GF_BOOL)
        return sign > 0 ? 255 : 0;
    const double size = tensor.type == GF_INT8 ? 0x1p7 : tensor.type == GF_INT32 ? 0x1p31 : HUGE_VAL;
    return sign > 0 ? size - 1 : -size;
}

void find_best(Call& call, double sign) {
    const Tensor& input = call.input(0);
    const int axis = axis_of(call.attributes[0], input.shape.rank);
    const Tensor& output = call.output(0, reduced(input.shape, 1u << axis, call.attributes[1]));
    const int64_t size = input.shape[axis], inner = input.shape.count(axis + 1);
    for (int64_t index = 0; index < output.shape.count(); ++index) {
        const auto at = [&](int64_t along) {
            return sign * get(input, (index / inner * size + along) * inner + index % inner);
        };
        int64_t best = 0;
        for (int64_t along = 1; along < size; ++along)
            if (call.attributes[2] ? at(along) >= at(best) : at(along) > at(best))
                best = along;
        output.as<int64_t>()[index] = best;
    }
}

struct Box {
    float low[2], high[2];

    Box(const float* numbers, bool is_centred) {
        for (int axis = 0; axis < 2; ++axis) {
            const float a = numbers[axis], b = numbers[axis + 2];
            low[axis] = is_centred ? a - b / 2 : std::min(a, b);
            high[axis] = is_centred ? a + b / 2 : std::max(a, b);
        }
    }

    float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

    bool overlaps(const Box& other, float iou) const {
        float shared = 1;
        for (int axis = 0; axis < 2; ++axis)
            shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0f);
        return shared > 0 && shared / (area() + other.area() - shared) > iou;
    }
};

} // namespace

void ArgMax(Call& call) { find_best(call, 1); }

void ArgMin(Call& call) { find_best(call, -1); }

void ReduceMax(Call& call) {
    reduce(call, extreme(call.input(0), -1), [](double a, double b) { return std::max(a, b); });
}

void ReduceMin(Call& call) {
    reduce(call, extreme(call.input(0), 1), [](double a, double b) { return std::min(a, b); });
}

void ReduceSum(Call& call) {
    reduce(call, 0, [](double a, double b) { return a + b; });
}

void NonZero(Call& call) {
    const Tensor& input = call.input(0);
    int64_t sizes[] = {input.shape.rank, 0}, found = 0;
    for (int64_t index = 0, count = input.shape.count(); index < count; ++index)
        sizes[1] += get(input, index) != 0;
    auto* result = call.output(0, Shape::of(sizes)).as<int64_t>();
    for_each(input.shape, [&](int64_t index, const Shape& position) {
        if (get(input, index) == 0)
            return;
        for (int axis = 0; axis < position.rank; ++axis)
            result[axis * sizes[1] + found] = position[axis];
        ++found;
    });
}

void TopK(Call& call) {
    const Tensor& input = call.input(0);
    const int axis = axis_of(call.attributes[0], input.shape.rank);
    const int64_t size = input.shape[axis], inner = input.shape.count(axis + 1), count = whole(scalar(call, 1, 0));
    require(count >= 0 && count <= size, "TopK is asked for more elements than there are");
    Shape shape = input.shape;
    shape[axis] = count;
    const Tensor &values = call.output(0, shape), &indices = call.output(1, shape);
    Ranked* order = call.scratch<Ranked>(size);
    for (int64_t line = 0; line < shape.count(0, axis) * inner; ++line) {
        const int64_t from = line / inner * size * inner + line % inner,
                      to = line / inner * count * inner + line % inner;
        for (int64_t along = 0; along < size; ++along)
            order[along] = ranked(get(input, from + along * inner) * (call.attributes[1] ? 1 : -1), along);
        std::partial_sort(order, order + count, order + size);
        for (int64_t rank = 0; rank < count; ++rank) {
            copy(input, from + order[rank].index * inner, values, to + rank * inner);
            indices.as<int64_t>()[to + rank * inner] = order[rank].index;
        }
    }
}

void NonMaxSuppression(Call& call) {
    const Tensor &boxes = call.input(0), &scores = call.input(1);
    require(boxes.shape.rank == 3 && scores.shape.rank == 3 && boxes.shape[0] == scores.shape[0] &&
                boxes.shape[1] == scores.shape[2] && boxes.shape[2] == 4,
            "NonMaxSuppression's boxes and scores do not match");
    const int64_t classes = scores.shape[1], count = scores.shape[2];
    const int64_t limit = std::clamp<int64_t>(whole(scalar(call, 2, 0)), 0, count);
    const double iou = scalar(call, 3, 0), threshold = scalar(call, 4, -HUGE_VAL);
    Ranked* order = call.scratch<Ranked>(count);
    Box* kept = call.scratch<Box>(limit);
    int64_t *rows = call.scratch<int64_t>(3 * scores.shape.count(0, 2) * limit), sizes[] = {0, 3};
    for (int64_t line = 0; line < scores.shape.count(0, 2); ++line) {
        Ranked* end = order;
        for (int64_t index = 0; index < count; ++index)
            if (const float score = scores.as<float>()[line * count + index]; score > threshold)
                *end++ = {score, index};
        std::sort(order, end);
        int64_t kept_count = 0;
        for (const Ranked* next = order; next != end && kept_count < limit; ++next) {
            const Box box(boxes.as<float>() + (line / classes * count + next->index) * 4, call.attributes[0]);
            if (std::any_of(kept, kept + kept_count,
                            [&](const Box& better) { return better.overlaps(box, float(iou)); }))
                continue;
            kept[kept_count++] = box;
            const int64_t row[] = {line / classes, line % classes, next->index};
            std::copy_n(row, 3, rows + 3 * sizes[0]++);
        }
    }
    std::copy_n(rows, 3 * sizes[0], call.output(0, Shape::of(sizes)).as<int64_t>());
}

} // namespace graphfix::onnx
