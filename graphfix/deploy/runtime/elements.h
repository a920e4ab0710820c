// Elements of any type, and walks over shapes, for operators.h. Its tensors are small, so this is plain, not quick.
#pragma once

#include "operators.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace graphfix::onnx {

// A double holds any index. Larger integers only ever mean "no limit", and stay large.
inline int64_t whole(double value) { return std::isnan(value) ? 0 : int64_t(std::clamp(value, -0x1p62, 0x1p62)); }

// Calls `use` with a pointer of the tensor's own type.
template <typename Use> auto typed(const Tensor& tensor, Use use) {
    switch (tensor.type) {
    case GF_FLOAT32:
        return use(tensor.as<float>());
    case GF_FLOAT64:
        return use(tensor.as<double>());
    case GF_INT64:
        return use(tensor.as<int64_t>());
    case GF_INT32:
        return use(tensor.as<int32_t>());
    case GF_INT8:
        return use(tensor.as<int8_t>());
    default: // Bool too. No other type is deployed to these operators.
        return use(tensor.as<uint8_t>());
    }
}

double get(const Tensor& tensor, int64_t index);
void set(const Tensor& tensor, int64_t index, double value);

inline int64_t integer(const Tensor& tensor, int64_t index) { return whole(get(tensor, index)); }

inline void require(bool condition, const char* problem) {
    if (!condition)
        fail(GF_ERROR_MODEL, "%s", problem);
}

// An optional input of one element.
inline double scalar(Call& call, int input, double otherwise) {
    if (!call.has(input))
        return otherwise;
    require(call.input(input).shape.count() == 1, "an operand that must be one number is not");
    return get(call.input(input), 0);
}

// A negative index counts from the end.
inline int64_t within(int64_t index, int64_t size) {
    if (index < -size || index >= size)
        fail(GF_ERROR_MODEL, "index %lld is outside a size of %lld", (long long)index, (long long)size);
    return index < 0 ? index + size : index;
}

inline int axis_of(int64_t axis, int rank) { return int(within(axis, rank)); }

inline Shape shape_in(const Tensor& tensor) {
    Shape shape;
    for (int64_t index = 0; index < tensor.shape.count(); ++index)
        shape.add(integer(tensor, index));
    return shape;
}

inline Shape broadcast(const Shape& a, const Shape& b) {
    Shape result = a.rank > b.rank ? a : b;
    for (const Shape& shape : {a, b})
        for (int axis = 0; axis < shape.rank; ++axis) {
            int64_t& size = result[result.rank - shape.rank + axis];
            require(size == 1 || shape[axis] == 1 || size == shape[axis], "two shapes do not broadcast");
            size = size == 1 ? shape[axis] : size;
        }
    return result;
}

// The flat index of a position, whose last axes are the shape's. An axis of size 1 broadcasts.
inline int64_t flat(const Shape& shape, const Shape& position) {
    int64_t index = 0;
    for (int axis = 0; axis < shape.rank; ++axis)
        if (shape[axis] != 1)
            index = index * shape[axis] + position[position.rank - shape.rank + axis];
    return index;
}

// Calls `visit(flat index, position)` in order.
template <typename Visit> void for_each(const Shape& shape, Visit visit) {
    Shape position;
    position.rank = shape.rank;
    for (int64_t index = 0, count = shape.count(); index < count; ++index) {
        visit(index, position);
        for (int axis = shape.rank - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis)
            position[axis] = 0;
    }
}

inline void copy(const Tensor& from, int64_t source, const Tensor& to, int64_t target, int64_t count = 1) {
    const auto bytes = int64_t(element_bytes(from.type));
    std::memcpy(to.as<uint8_t>() + target * bytes, from.as<uint8_t>() + source * bytes, size_t(count * bytes));
}

} // namespace graphfix::onnx
