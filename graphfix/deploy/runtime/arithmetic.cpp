// Operators that work element by element, and the product of matrices.
#include "elements.h"

#include <type_traits>

namespace graphfix::onnx {

double get(const Tensor& tensor, int64_t index) {
    return typed(tensor, [&](auto* data) { return double(data[index]); });
}

void set(const Tensor& tensor, int64_t index, double value) {
    typed(tensor, [&](auto* data) {
        using Element = std::remove_pointer_t<decltype(data)>;
        if constexpr (std::is_floating_point_v<Element>)
            data[index] = Element(value);
        else
            data[index] = Element(tensor.type == GF_BOOL ? value != 0 : whole(value));
    });
}

namespace {

Shape common_shape(Call& call) {
    Shape shape;
    for (int input = 0; input < call.input_count(); ++input)
        shape = broadcast(shape, call.input(input).shape);
    return shape;
}

void map(Call& call, double (*function)(double)) {
    const Tensor &input = call.input(0), &output = call.output(0, input.shape);
    for (int64_t index = 0, count = input.shape.count(); index < count; ++index)
        set(output, index, function(get(input, index)));
}

// Over any number of inputs, from the left.
void fold(Call& call, double (*function)(double, double)) {
    const Tensor& output = call.output(0, common_shape(call));
    for_each(output.shape, [&](int64_t index, const Shape& position) {
        const auto at = [&](int input) { return get(call.input(input), flat(call.input(input).shape, position)); };
        double value = at(0);
        for (int input = 1; input < call.input_count(); ++input)
            value = function(value, at(input));
        set(output, index, value);
    });
}

} // namespace

// clang-format off
void Abs(Call& call) { map(call, [](double x) { return std::abs(x); }); }
void Atan(Call& call) { map(call, [](double x) { return std::atan(x); }); }
void Cast(Call& call) { map(call, [](double x) { return x; }); }
void Ceil(Call& call) { map(call, [](double x) { return std::ceil(x); }); }
void Cos(Call& call) { map(call, [](double x) { return std::cos(x); }); }
void Erf(Call& call) { map(call, [](double x) { return std::erf(x); }); }
void Exp(Call& call) { map(call, [](double x) { return std::exp(x); }); }
void Floor(Call& call) { map(call, [](double x) { return std::floor(x); }); }
void Log(Call& call) { map(call, [](double x) { return std::log(x); }); }
void Neg(Call& call) { map(call, [](double x) { return -x; }); }
void Not(Call& call) { map(call, [](double x) { return double(x == 0); }); }
void Relu(Call& call) { map(call, [](double x) { return std::max(x, 0.0); }); }
void Round(Call& call) { map(call, [](double x) { return std::nearbyint(x); }); }
void Sigmoid(Call& call) { map(call, [](double x) { return 1 / (1 + std::exp(-x)); }); }
void Sign(Call& call) { map(call, [](double x) { return double((x > 0) - (x < 0)); }); }
void Sin(Call& call) { map(call, [](double x) { return std::sin(x); }); }
void Sqrt(Call& call) { map(call, [](double x) { return std::sqrt(x); }); }
void Tanh(Call& call) { map(call, [](double x) { return std::tanh(x); }); }

void Add(Call& call) { fold(call, [](double a, double b) { return a + b; }); }
void And(Call& call) { fold(call, [](double a, double b) { return double(a != 0 && b != 0); }); }
void Div(Call& call) { fold(call, [](double a, double b) { return a / b; }); }
void Equal(Call& call) { fold(call, [](double a, double b) { return double(a == b); }); }
void Greater(Call& call) { fold(call, [](double a, double b) { return double(a > b); }); }
void GreaterOrEqual(Call& call) { fold(call, [](double a, double b) { return double(a >= b); }); }
void Less(Call& call) { fold(call, [](double a, double b) { return double(a < b); }); }
void LessOrEqual(Call& call) { fold(call, [](double a, double b) { return double(a <= b); }); }
void Max(Call& call) { fold(call, [](double a, double b) { return std::max(a, b); }); }
void Min(Call& call) { fold(call, [](double a, double b) { return std::min(a, b); }); }
void Mul(Call& call) { fold(call, [](double a, double b) { return a * b; }); }
void Or(Call& call) { fold(call, [](double a, double b) { return double(a != 0 || b != 0); }); }
void Pow(Call& call) { fold(call, [](double a, double b) { return std::pow(a, b); }); }
void Sub(Call& call) { fold(call, [](double a, double b) { return a - b; }); }
void Xor(Call& call) { fold(call, [](double a, double b) { return double((a != 0) != (b != 0)); }); }
// clang-format on

void Mod(Call& call) {
    if (call.attributes[0])
        fold(call, [](double a, double b) { return std::fmod(a, b); });
    else
        fold(call, [](double a, double b) { return a - std::floor(a / b) * b; });
}

void Clip(Call& call) {
    const double low = scalar(call, 1, -HUGE_VAL), high = scalar(call, 2, HUGE_VAL);
    const Tensor &input = call.input(0), &output = call.output(0, input.shape);
    for (int64_t index = 0, count = input.shape.count(); index < count; ++index)
        set(output, index, std::min(std::max(get(input, index), low), high));
}

void MatMul(Call& call) {
    const Tensor &left = call.input(0), &right = call.input(1);
    require(left.type == GF_FLOAT32 && std::min(left.shape.rank, right.shape.rank) > 1, "MatMul takes float matrices");
    Shape lefts = left.shape, rights = right.shape;
    const int64_t depth = lefts[--lefts.rank], rows = lefts[--lefts.rank], columns = rights[--rights.rank];
    require(depth == rights[--rights.rank], "the matrices of a MatMul do not match");
    const Shape batch = broadcast(lefts, rights);
    Shape shape = batch;
    shape.add(rows);
    shape.add(columns);
    float* sums = call.output(0, shape).as<float>();
    std::fill_n(sums, shape.count(), 0.0f);
    for_each(batch, [&](int64_t, const Shape& position) {
        const float* factor = left.as<float>() + flat(lefts, position) * rows * depth;
        const float* matrix = right.as<float>() + flat(rights, position) * depth * columns;
        for (int64_t row = 0; row < rows; ++row, sums += columns)
            for (int64_t along = 0; along < depth; ++along, ++factor)
                for (int64_t column = 0; column < columns; ++column)
                    sums[column] += *factor * matrix[along * columns + column];
    });
}

void Where(Call& call) {
    const Tensor &condition = call.input(0), &output = call.output(0, common_shape(call));
    for_each(output.shape, [&](int64_t index, const Shape& position) {
        const Tensor& chosen = call.input(get(condition, flat(condition.shape, position)) != 0 ? 1 : 2);
        copy(chosen, flat(chosen.shape, position), output, index);
    });
}

} // namespace graphfix::onnx
