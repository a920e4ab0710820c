// Operators that work element by element.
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
void Cast(Call& call) { map(call, [](double x) { return x; }); }
void Ceil(Call& call) { map(call, [](double x) { return std::ceil(x); }); }
void Exp(Call& call) { map(call, [](double x) { return std::exp(x); }); }
void Floor(Call& call) { map(call, [](double x) { return std::floor(x); }); }
void Neg(Call& call) { map(call, [](double x) { return -x; }); }
void Not(Call& call) { map(call, [](double x) { return double(x == 0); }); }
void Relu(Call& call) { map(call, [](double x) { return std::max(x, 0.0); }); }
void Round(Call& call) { map(call, [](double x) { return std::nearbyint(x); }); }
void Sigmoid(Call& call) { map(call, [](double x) { return 1 / (1 + std::exp(-x)); }); }
void Sqrt(Call& call) { map(call, [](double x) { return std::sqrt(x); }); }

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

void Where(Call& call) {
    const Tensor &condition = call.input(0), &output = call.output(0, common_shape(call));
    for_each(output.shape, [&](int64_t index, const Shape& position) {
        const Tensor& chosen = call.input(get(condition, flat(condition.shape, position)) != 0 ? 1 : 2);
        copy(chosen, flat(chosen.shape, position), output, index);
    });
}

} // namespace graphfix::onnx
