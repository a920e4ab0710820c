// ONNX operators whose sizes or indices come from the data, so that they cannot be compiled ahead. They check every
// index. operators.py lists the attributes of each.
#pragma once

#include "values.h"

namespace graphfix::onnx {

using Operator = void(Call&);

// select.cpp
Operator ArgMax, ArgMin, NonMaxSuppression, NonZero, ReduceMax, ReduceMin, ReduceSum, TopK;

// move.cpp
Operator Concat, ConstantOfShape, Expand, Flatten, Gather, GatherElements, GatherND, Identity, Pad, Range, Reshape,
    ScatterElements, ScatterND, ShapeOf, Size, Slice, Split, Squeeze, Tile, Transpose, Unsqueeze;

// arithmetic.cpp
Operator Abs, Add, And, Cast, Ceil, Clip, Div, Equal, Exp, Floor, Greater, GreaterOrEqual, Less, LessOrEqual, Max, Min,
    Mod, Mul, Neg, Not, Or, Pow, Relu, Round, Sigmoid, Sqrt, Sub, Where;

} // namespace graphfix::onnx
