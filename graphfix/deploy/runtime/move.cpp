// Operators that move elements or make shapes.
#include "elements.h"

namespace graphfix::onnx {
namespace {

void reshape(Call& call, const Shape& shape) {
    const Tensor& input = call.input(0);
    require(shape.count() == input.shape.count(), "a reshape changes the number of elements");
    copy(input, 0, call.output(0, shape), 0, shape.count());
}

// `locate` turns a position in the output into one in the first input.
template <typename Locate> void rearrange(Call& call, const Shape& shape, Locate locate) {
    const Tensor &input = call.input(0), &output = call.output(0, shape);
    for_each(shape, [&](int64_t index, Shape position) {
        locate(position, index);
        copy(input, flat(input.shape, position), output, index);
    });
}

// A bit for each axis that a tensor lists.
unsigned axes_in(const Tensor& axes, int rank) {
    unsigned bits = 0;
    for (int64_t axis : shape_in(axes))
        bits |= 1u << axis_of(axis, rank);
    return bits;
}

// Where an element of `indices` points along one axis, with the other axes as in its own position.
void point(Shape& position, const Shape& shape, int axis, int64_t target) {
    require(position.rank == shape.rank, "indices and data differ in rank");
    position[axis] = target;
    for (int each = 0; each < shape.rank; ++each)
        position[each] = within(position[each], shape[each]);
}

// Calls `visit(row of indices, flat index in the data, elements)` for GatherND and ScatterND.
template <typename Visit> void for_index_rows(const Shape& data, const Tensor& indices, int batch_axes, Visit visit) {
    const int last = indices.shape.rank - 1, depth = int(indices.shape[last]);
    const int64_t rows = indices.shape.count(0, last), rows_in_batch = indices.shape.count(batch_axes, last);
    const int64_t run = data.count(batch_axes + depth);
    for (int64_t row = 0; row < rows; ++row) {
        int64_t at = row / rows_in_batch;
        for (int axis = 0; axis < depth; ++axis)
            at = at * data[batch_axes + axis] + within(integer(indices, row * depth + axis), data[batch_axes + axis]);
        visit(row, at * run, run);
    }
}

// By the scatter's first attribute: in place of what is there, or their sum, product, larger or smaller.
void scatter(Call& call, int64_t source, const Tensor& output, int64_t target, int64_t count) {
    if (!call.attributes[0])
        return copy(call.input(2), source, output, target, count);
    for (int64_t at = 0; at < count; ++at) {
        const double old = get(output, target + at), update = get(call.input(2), source + at);
        const double results[] = {old + update, old * update, std::max(old, update), std::min(old, update)};
        set(output, target + at, results[call.attributes[0] - 1]);
    }
}

Shape indexed_shape(const Shape& data, const Shape& indices, int batch_axes) {
    require(indices.rank > batch_axes && indices[indices.rank - 1] <= data.rank - batch_axes &&
                std::equal(indices.begin(), indices.begin() + batch_axes, data.begin()),
            "indices do not fit their data");
    Shape shape = indices;
    --shape.rank;
    for (int64_t axis = batch_axes + indices[shape.rank]; axis < data.rank; ++axis)
        shape.add(data[axis]);
    return shape;
}

} // namespace

void Identity(Call& call) { reshape(call, call.input(0).shape); }

void Reshape(Call& call) {
    const Shape& old = call.input(0).shape;
    Shape shape = shape_in(call.input(1));
    for (int axis = 0; axis < shape.rank; ++axis)
        if (shape[axis] == 0 && !call.attributes[0])
            shape[axis] = old[axis_of(axis, old.rank)];
    if (const auto open = std::find(shape.begin(), shape.end(), -1) - shape.begin(); open < shape.rank) {
        shape[open] = 1;
        shape[open] = old.count() / std::max<int64_t>(shape.count(), 1);
    }
    reshape(call, shape);
}

void Flatten(Call& call) {
    const Shape& old = call.input(0).shape;
    const int axis = call.attributes[0] == old.rank ? old.rank : axis_of(call.attributes[0], old.rank);
    const int64_t sizes[] = {old.count(0, axis), old.count(axis)};
    reshape(call, Shape::of(sizes));
}

void Squeeze(Call& call) {
    const Shape& old = call.input(0).shape;
    Shape shape;
    for (int axis = 0; axis < old.rank; ++axis)
        if (call.has(1) ? !(axes_in(call.input(1), old.rank) >> axis & 1) : old[axis] != 1)
            shape.add(old[axis]);
    reshape(call, shape);
}

void Unsqueeze(Call& call) {
    const Shape& old = call.input(0).shape;
    const int rank = old.rank + shape_in(call.input(1)).rank;
    const unsigned added = axes_in(call.input(1), rank);
    Shape shape;
    for (int axis = 0, kept = 0; axis < rank; ++axis)
        shape.add(added >> axis & 1 ? 1 : old[within(kept++, old.rank)]);
    reshape(call, shape);
}

void ShapeOf(Call& call) {
    const Shape& shape = call.input(0).shape;
    const auto bound = [&](int64_t axis) {
        return std::clamp<int64_t>(axis < 0 ? axis + shape.rank : axis, 0, shape.rank);
    };
    const int64_t first = bound(call.attributes[0]), count[] = {std::max(bound(call.attributes[1]), first) - first};
    std::copy_n(shape.begin() + first, count[0], call.output(0, Shape::of(count)).as<int64_t>());
}

void Size(Call& call) { *call.output(0, Shape()).as<int64_t>() = call.input(0).shape.count(); }

// The value is given as a second input.
void ConstantOfShape(Call& call) {
    const Tensor& output = call.output(0, shape_in(call.input(0)));
    for (int64_t index = 0, count = output.shape.count(); index < count; ++index)
        copy(call.input(1), 0, output, index);
}

void Range(Call& call) {
    const double start = scalar(call, 0, 0), step = scalar(call, 2, 1);
    const int64_t count[] = {std::max<int64_t>(whole(std::ceil((scalar(call, 1, 0) - start) / step)), 0)};
    const Tensor& output = call.output(0, Shape::of(count));
    for (int64_t index = 0; index < count[0]; ++index)
        set(output, index, start + double(index) * step);
}

void Expand(Call& call) {
    rearrange(call, broadcast(call.input(0).shape, shape_in(call.input(1))), [](Shape&, int64_t) {});
}

void Tile(Call& call) {
    const Shape& old = call.input(0).shape;
    Shape shape = shape_in(call.input(1));
    require(shape.rank == old.rank, "Tile needs a count for each axis");
    for (int axis = 0; axis < old.rank; ++axis) {
        const int64_t factors[] = {shape[axis], old[axis]};
        shape[axis] = Shape::of(factors).count();
    }
    rearrange(call, shape, [&](Shape& position, int64_t) {
        for (int axis = 0; axis < old.rank; ++axis)
            position[axis] %= old[axis];
    });
}

void Transpose(Call& call) {
    const Shape& old = call.input(0).shape;
    require(call.attributes.count == 0 || call.attributes.count == old.rank, "Transpose needs each axis once");
    Shape order, shape;
    for (int axis = 0; axis < old.rank; ++axis) {
        order.add(call.attributes.count ? call.attributes[axis] : old.rank - 1 - axis);
        shape.add(old[order[axis]]);
    }
    rearrange(call, shape, [&](Shape& position, int64_t) {
        const Shape after = position;
        for (int axis = 0; axis < old.rank; ++axis)
            position[order[axis]] = after[axis];
    });
}

void Slice(Call& call) {
    const Shape starts = shape_in(call.input(1)), ends = shape_in(call.input(2));
    Shape shape = call.input(0).shape, first, steps;
    std::fill_n(steps.sizes, GF_MAX_RANK, 1);
    for (int index = 0; index < starts.rank; ++index) {
        const int axis = axis_of(call.has(3) ? shape_in(call.input(3))[index] : index, shape.rank);
        const int64_t size = shape[axis], step = call.has(4) ? shape_in(call.input(4))[index] : 1;
        require(step != 0, "a Slice has a step of zero");
        const auto bound = [&](int64_t at, int64_t lowest) {
            return std::min(std::max(at < 0 ? at + size : at, lowest), step > 0 ? size : size - 1);
        };
        first[axis] = bound(starts[index], 0);
        steps[axis] = step;
        const int64_t end = bound(ends[index], step > 0 ? 0 : -1),
                      span = step > 0 ? end - first[axis] : first[axis] - end;
        shape[axis] = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
    }
    rearrange(call, shape, [&](Shape& position, int64_t) {
        for (int axis = 0; axis < shape.rank; ++axis)
            position[axis] = first[axis] + position[axis] * steps[axis];
    });
}

void Pad(Call& call) {
    const Tensor &input = call.input(0), &pads = call.input(1);
    const int64_t count = pads.shape.count() / 2;
    Shape shape = input.shape, before;
    for (int64_t index = 0; index < count; ++index) {
        const int axis = axis_of(call.has(3) ? shape_in(call.input(3))[within(index, GF_MAX_RANK)] : index, shape.rank);
        before[axis] = integer(pads, index);
        shape[axis] = whole(double(shape[axis]) + get(pads, index) + get(pads, count + index));
    }
    const double value = scalar(call, 2, 0);
    const Tensor& output = call.output(0, shape);
    for_each(shape, [&](int64_t index, Shape position) {
        bool is_inside = true;
        for (int axis = 0; axis < shape.rank; ++axis) {
            position[axis] -= before[axis];
            is_inside = is_inside && position[axis] >= 0 && position[axis] < input.shape[axis];
        }
        is_inside ? copy(input, flat(input.shape, position), output, index) : set(output, index, value);
    });
}

void Concat(Call& call) {
    Shape shape = call.input(0).shape;
    const int axis = axis_of(call.attributes[0], shape.rank);
    for (int index = 1; index < call.input_count(); ++index) {
        const Shape& other = call.input(index).shape;
        for (int each = 0; each < shape.rank; ++each)
            require(other.rank == shape.rank && (each == axis || other[each] == shape[each]),
                    "a Concat's shapes differ");
        shape[axis] += other[axis];
    }
    const Tensor& output = call.output(0, shape);
    for (int64_t outer = 0, at = 0; outer < shape.count(0, axis); ++outer)
        for (int index = 0; index < call.input_count(); ++index) {
            const int64_t run = call.input(index).shape.count(axis);
            copy(call.input(index), outer * run, output, at, run);
            at += run;
        }
}

void Split(Call& call) {
    const Tensor& input = call.input(0);
    const int axis = axis_of(call.attributes[0], input.shape.rank), parts = call.output_count();
    const int64_t size = input.shape[axis], inner = input.shape.count(axis + 1), even = (size + parts - 1) / parts;
    int64_t first = 0;
    for (int part = 0; part < parts; ++part) {
        Shape shape = input.shape;
        shape[axis] = call.has(1) ? integer(call.input(1), within(part, call.input(1).shape.count()))
                                  : std::min(even, size - first);
        require(shape[axis] <= size - first, "a Split's sizes are too large");
        const Tensor& output = call.output(part, shape);
        for (int64_t outer = 0; outer < shape.count(0, axis); ++outer)
            copy(input, (outer * size + first) * inner, output, outer * shape[axis] * inner, shape[axis] * inner);
        first += shape[axis];
    }
}

void Gather(Call& call) {
    const Tensor &input = call.input(0), &indices = call.input(1);
    const int axis = axis_of(call.attributes[0], input.shape.rank);
    Shape shape = input.shape;
    shape.rank = axis;
    for (int64_t size : indices.shape)
        shape.add(size);
    for (int each = axis + 1; each < input.shape.rank; ++each)
        shape.add(input.shape[each]);
    const Tensor& output = call.output(0, shape);
    const int64_t size = input.shape[axis], run = input.shape.count(axis + 1), count = indices.shape.count();
    for (int64_t outer = 0; outer < input.shape.count(0, axis); ++outer)
        for (int64_t index = 0; index < count; ++index)
            copy(input, (outer * size + within(integer(indices, index), size)) * run, output,
                 (outer * count + index) * run, run);
}

void GatherElements(Call& call) {
    const Shape& shape = call.input(0).shape;
    const Tensor& indices = call.input(1);
    const int axis = axis_of(call.attributes[0], shape.rank);
    rearrange(call, indices.shape,
              [&](Shape& position, int64_t index) { point(position, shape, axis, integer(indices, index)); });
}

void ScatterElements(Call& call) {
    const Tensor &input = call.input(0), &indices = call.input(1), &updates = call.input(2);
    const Tensor& output = call.output(0, input.shape);
    require(updates.shape.count() == indices.shape.count(), "updates do not fit their indices");
    copy(input, 0, output, 0, input.shape.count());
    for_each(indices.shape, [&](int64_t index, Shape position) {
        point(position, input.shape, axis_of(call.attributes[1], input.shape.rank), integer(indices, index));
        scatter(call, index, output, flat(input.shape, position), 1);
    });
}

void GatherND(Call& call) {
    const Tensor &input = call.input(0), &indices = call.input(1);
    const auto batch_axes = int(call.attributes[0]);
    const Tensor& output = call.output(0, indexed_shape(input.shape, indices.shape, batch_axes));
    for_index_rows(input.shape, indices, batch_axes,
                   [&](int64_t row, int64_t at, int64_t run) { copy(input, at, output, row * run, run); });
}

void ScatterND(Call& call) {
    const Tensor &input = call.input(0), &indices = call.input(1), &updates = call.input(2);
    const Tensor& output = call.output(0, input.shape);
    require(updates.shape.count() == indexed_shape(input.shape, indices.shape, 0).count(),
            "updates do not fit their indices");
    copy(input, 0, output, 0, input.shape.count());
    for_index_rows(input.shape, indices, 0,
                   [&](int64_t row, int64_t at, int64_t run) { scatter(call, row * run, output, at, run); });
}

} // namespace graphfix::onnx
