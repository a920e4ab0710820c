// A tensor at run time.
#pragma once

#include "definition.h"
#include "failure.h"

namespace graphfix {

struct Shape {
    int rank = 0;
    int64_t sizes[GF_MAX_RANK] = {};

    Shape() = default;
    template <typename Sizes> static Shape of(const Sizes& sizes) {
        Shape shape;
        for (int64_t size : sizes)
            shape.add(size);
        return shape;
    }

    void add(int64_t size) {
        if (rank == GF_MAX_RANK)
            fail(GF_ERROR_MODEL, "a tensor would have more than %d axes", GF_MAX_RANK);
        sizes[rank++] = size;
    }
    int64_t& operator[](int64_t axis) { return sizes[axis]; }
    int64_t operator[](int64_t axis) const { return sizes[axis]; }
    const int64_t* begin() const { return sizes; }
    const int64_t* end() const { return sizes + rank; }

    // The elements in the axes from `first` up to `last`.
    int64_t count(int first = 0, int last = GF_MAX_RANK) const {
        int64_t product = 1;
        for (int axis = first; axis < last && axis < rank; ++axis)
            if (sizes[axis] < 0 || __builtin_mul_overflow(product, sizes[axis], &product))
                fail(GF_ERROR_MODEL, "a tensor would have a negative or huge size");
        return product;
    }
};

inline size_t element_bytes(gf_type type) {
    switch (type) {
    case GF_INT64:
    case GF_FLOAT64:
        return 8;
    case GF_FLOAT32:
    case GF_INT32:
        return 4;
    case GF_UINT16:
    case GF_INT16:
    case GF_FLOAT16:
        return 2;
    default:
        return 1;
    }
}

struct Tensor {
    void* data;
    gf_type type;
    Shape shape;

    template <typename T> T* as() const { return static_cast<T*>(data); }
    size_t bytes() const { return size_t(shape.count()) * element_bytes(type); }
};

} // namespace graphfix
