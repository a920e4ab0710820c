// ONNX operators whose sizes or indices come from the data, so that they cannot be compiled ahead. They check every
// index. backends/cpu/operators.py lists the attributes of each.
#pragma once

#include "values.h"

namespace graphfix::onnx {

using Operator = void(Call&);
#define OP(name) name GF_FOR_MODELS(name)

// attention.cpp. It stands for several nodes, and attention.py gives its inputs.
Operator OP(Attention);

// select.cpp
Operator OP(ArgMax), OP(ArgMin), OP(NonMaxSuppression), OP(NonZero), OP(ReduceMax), OP(ReduceMin), OP(ReduceSum),
    OP(TopK);

// move.cpp
Operator OP(Concat), OP(ConstantOfShape), OP(Expand), OP(Flatten), OP(Gather), OP(GatherElements), OP(GatherND),
    OP(Identity), OP(Pad), OP(Range), OP(Reshape), OP(ScatterElements), OP(ScatterND), OP(ShapeOf), OP(Size), OP(Slice),
    OP(Split), OP(Squeeze), OP(Tile), OP(Transpose), OP(Unsqueeze);

// arithmetic.cpp
Operator OP(Abs), OP(Add), OP(And), OP(Atan), OP(Cast), OP(Ceil), OP(Clip), OP(Cos), OP(Div), OP(Equal), OP(Erf),
    OP(Exp), OP(Floor), OP(Greater), OP(GreaterOrEqual), OP(Less), OP(LessOrEqual), OP(Log), OP(MatMul), OP(Max),
    OP(Min), OP(Mod), OP(Mul), OP(Neg), OP(Not), OP(Or), OP(Pow), OP(Relu), OP(Round), OP(Sigmoid), OP(Sign), OP(Sin),
    OP(Sqrt), OP(Sub), OP(Tanh), OP(Where), OP(Xor);

#undef OP

} // namespace graphfix::onnx
