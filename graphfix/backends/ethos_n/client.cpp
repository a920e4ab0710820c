// Compiles one int8 network with Arm's Ethos-N Support Library. Builds against driver stacks 23.02 to 25.03.
//
//     client --version
//     client VARIANT SRAM_BYTES NETLIST CONSTANTS RESULT [DEBUG_FOLDER]
//
// NETLIST has one call a line. Results are numbered from 0 in order, and an operand is such a number. QPARAMS is a
// scale and a zero point. WINDOW is the kernel's height and width, both strides, and the pads top, left, bottom and
// right. A name that starts with @ is an offset into the file CONSTANTS.
//
//     input HEIGHT WIDTH CHANNELS QPARAMS
//     constant HEIGHT WIDTH CHANNELS QPARAMS @VALUES
//     conv|depthwise|deconv OPERAND QPARAMS WINDOW OUTPUTS SCALE_COUNT @WEIGHTS @BIAS @SCALES
//     maxpool|avgpool OPERAND WINDOW
//     sigmoid|tanh|mean OPERAND
//     requantize|reinterpret OPERAND QPARAMS
//     relu OPERAND LOWEST HIGHEST
//     leaky OPERAND QPARAMS ALPHA
//     add|mul OPERAND OPERAND QPARAMS
//     resize|bilinear OPERAND QPARAMS HEIGHT WIDTH
//     reshape OPERAND HEIGHT WIDTH CHANNELS
//     depth_to_space OPERAND BLOCK
//     concat QPARAMS AXIS COUNT OPERAND...
//     split OPERAND AXIS COUNT SIZE...
//     output OPERAND
//
// Weights are int8 HWIO, biases int32 and scales float32. RESULT gets the serialized network. Standard output gets
// "call ID" for each line, with the library's id of its operation. Then, in the compiled network's order, it gets
// "input PORT BYTES" and "output PORT BYTES", where a port counts the netlist's inputs or outputs from 0.

#include <ethosn_support_library/Support.hpp>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace {

namespace sl = ethosn::support_library;

// An operation's id, and which of its results is meant.
using Source = std::pair<uint32_t, uint32_t>;

struct Value {
    std::shared_ptr<sl::Operand> operand;
    Source source;
};

struct Window {
    uint32_t height, width;
    sl::Stride stride;
    sl::Padding padding;
};

template <typename T> T read(std::istream& words) {
    T value;
    if (!(words >> value)) {
        throw std::runtime_error("a number is missing");
    }
    return value;
}

sl::QuantizationInfo readQuantization(std::istream& words) {
    const auto scale = read<float>(words);
    return sl::QuantizationInfo(read<int32_t>(words), scale);
}

sl::TensorShape readShape(std::istream& words) {
    return {1, read<uint32_t>(words), read<uint32_t>(words), read<uint32_t>(words)};
}

sl::TensorInfo readFeatureMap(std::istream& words) {
    const auto shape = readShape(words);
    return sl::TensorInfo(shape, sl::DataType::INT8_QUANTIZED, sl::DataFormat::NHWC, readQuantization(words));
}

Window readWindow(std::istream& words) {
    uint32_t n[8];
    for (auto& number : n) {
        number = read<uint32_t>(words);
    }
    return {n[0], n[1], sl::Stride(n[3], n[2]), sl::Padding(n[4], n[6], n[5], n[7])};
}

size_t elementCount(const sl::TensorShape& shape) { return size_t{shape[0]} * shape[1] * shape[2] * shape[3]; }

sl::QuantizationInfo symmetric(const std::vector<float>& scales, uint32_t axis) {
    if (scales.size() == 1) {
        return sl::QuantizationInfo(0, scales[0]);
    }
    return sl::QuantizationInfo(0, sl::QuantizationScales(scales), axis);
}

size_t portOf(const std::vector<Source>& ports, Source source) {
    const auto found = std::find(ports.begin(), ports.end(), source);
    if (found == ports.end()) {
        throw std::runtime_error("the compiled network has an input or output that the netlist lacks");
    }
    return static_cast<size_t>(found - ports.begin());
}

class Builder {
  public:
    Builder(const std::vector<char>& capabilities, std::vector<char> constants)
        : network_(sl::CreateNetwork(capabilities)), constants_(std::move(constants)) {}

    // Returns the library's id of the operation.
    uint32_t call(std::istream& words) {
        const auto name = read<std::string>(words);
        if (name == "input") {
            const uint32_t id = keep(sl::AddInput(network_, readFeatureMap(words)));
            inputs_.emplace_back(id, 0);
            return id;
        }
        if (name == "constant") {
            const auto info = readFeatureMap(words);
            const auto values = readConstants<int8_t>(words, elementCount(info.m_Dimensions));
            const auto constant = sl::AddConstant(network_, info, values.data());
            return keep({sl::GetOperand(constant.tensor), constant.operationId});
        }
        if (name == "concat") {
            return concatenate(words);
        }
        const Value value = readValue(words);
        if (name == "output") {
            outputs_.push_back(value.source);
            return sl::AddOutput(network_, *value.operand).operationId;
        }
        if (name == "split") {
            return split(*value.operand, words);
        }
        if (name == "conv" || name == "depthwise" || name == "deconv") {
            return keep(convolve(name, value.operand, words));
        }
        return keep(apply(name, *value.operand, words));
    }

    void compile(const sl::CompilationOptions& options, const std::string& path) const {
        const auto compiled = sl::Compile(*network_, options);
        if (compiled.empty()) {
            throw std::runtime_error("the library takes each operator, but cannot compile the network");
        }
        std::ofstream file(path, std::ios::binary);
        compiled[0]->Serialize(file);
        if (!file.flush()) {
            throw std::runtime_error("cannot write " + path);
        }
        for (const auto& buffer : compiled[0]->GetInputBufferInfos()) {
            std::cout << "input " << portOf(inputs_, {buffer.m_SourceOperationId, 0}) << ' ' << buffer.m_Size << '\n';
        }
        for (const auto& buffer : compiled[0]->GetOutputBufferInfos()) {
            const Source source{buffer.m_SourceOperationId, buffer.m_SourceOperationOutputIndex};
            std::cout << "output " << portOf(outputs_, source) << ' ' << buffer.m_Size << '\n';
        }
    }

  private:
    using Added = sl::TensorAndId<sl::Operand>;

    uint32_t keep(const Added& added) {
        values_.push_back({added.tensor, {added.operationId, 0}});
        return added.operationId;
    }

    Value readValue(std::istream& words) const {
        const auto number = read<size_t>(words);
        if (number >= values_.size()) {
            throw std::runtime_error("no earlier line computes operand " + std::to_string(number));
        }
        return values_[number];
    }

    template <typename T> std::vector<T> readConstants(std::istream& words, size_t count) const {
        const auto offset = read<size_t>(words);
        if (count == 0 || offset > constants_.size() || count > (constants_.size() - offset) / sizeof(T)) {
            throw std::runtime_error("a constant is empty, or runs past the end of its file");
        }
        std::vector<T> values(count);
        std::memcpy(values.data(), constants_.data() + offset, count * sizeof(T));
        return values;
    }

    Added convolve(const std::string& name, const std::shared_ptr<sl::Operand>& image, std::istream& words) {
        const auto quantization = readQuantization(words);
        const auto window = readWindow(words);
        const auto outputs = read<uint32_t>(words);
        const auto scaleCount = read<size_t>(words);
        const auto input = sl::GetTensorInfo(image);
        const bool isDepthwise = name == "depthwise";
        const sl::TensorShape shape{window.height, window.width, input.m_Dimensions[3], isDepthwise ? 1 : outputs};
        const auto steps = readConstants<int8_t>(words, elementCount(shape));
        const auto offsets = readConstants<int32_t>(words, outputs);
        auto scales = readConstants<float>(words, scaleCount);

        const sl::TensorInfo weightsInfo(shape, sl::DataType::INT8_QUANTIZED,
                                         isDepthwise ? sl::DataFormat::HWIM : sl::DataFormat::HWIO,
                                         symmetric(scales, isDepthwise ? 2 : 3));
        for (auto& scale : scales) {
            scale *= input.m_QuantizationInfo.GetScale();
        }
        const sl::TensorInfo biasInfo({1, 1, 1, outputs}, sl::DataType::INT32_QUANTIZED, sl::DataFormat::NHWC,
                                      symmetric(scales, 3));
        const auto weights = sl::AddConstant(network_, weightsInfo, steps.data()).tensor;
        const auto bias = sl::AddConstant(network_, biasInfo, offsets.data()).tensor;
        const sl::ConvolutionInfo info(window.padding, window.stride, quantization);
        if (isDepthwise) {
            return sl::AddDepthwiseConvolution(network_, *image, *bias, *weights, info);
        }
        if (name == "deconv") {
            return sl::AddTransposeConvolution(network_, *image, *bias, *weights, info);
        }
        return sl::AddConvolution(network_, *image, *bias, *weights, info);
    }

    uint32_t concatenate(std::istream& words) {
        const auto quantization = readQuantization(words);
        const auto axis = read<uint32_t>(words);
        std::vector<sl::Operand*> parts;
        for (auto count = read<size_t>(words); count > 0; --count) {
            parts.push_back(readValue(words).operand.get());
        }
        return keep(sl::AddConcatenation(network_, parts, sl::ConcatenationInfo(axis, quantization)));
    }

    uint32_t split(sl::Operand& image, std::istream& words) {
        const auto axis = read<uint32_t>(words);
        std::vector<uint32_t> sizes;
        for (auto count = read<size_t>(words); count > 0; --count) {
            sizes.push_back(read<uint32_t>(words));
        }
        const auto parts = sl::AddSplit(network_, image, sl::SplitInfo(axis, sizes));
        for (uint32_t index = 0; index < parts.tensors.size(); ++index) {
            values_.push_back({parts.tensors[index], {parts.operationId, index}});
        }
        return parts.operationId;
    }

    Added apply(const std::string& name, sl::Operand& image, std::istream& words) {
        if (name == "maxpool" || name == "avgpool") {
            const auto window = readWindow(words);
            const auto type = name == "maxpool" ? sl::PoolingType::MAX : sl::PoolingType::AVG;
            const sl::PoolingInfo info(window.width, window.height, window.stride.m_X, window.stride.m_Y,
                                       window.padding, type);
            return sl::AddPooling(network_, image, info);
        }
        if (name == "sigmoid") {
            return sl::AddSigmoid(network_, image);
        }
        if (name == "tanh") {
            return sl::AddTanh(network_, image);
        }
        if (name == "mean") {
            return sl::AddMeanXy(network_, image);
        }
        if (name == "requantize") {
            return sl::AddRequantize(network_, image, sl::RequantizeInfo(readQuantization(words)));
        }
        if (name == "reinterpret") {
            return sl::AddReinterpretQuantization(network_, image,
                                                  sl::ReinterpretQuantizationInfo(readQuantization(words)));
        }
        if (name == "relu") {
            const auto lowest = read<int16_t>(words);
            return sl::AddRelu(network_, image, sl::ReluInfo(lowest, read<int16_t>(words)));
        }
        if (name == "leaky") {
            const auto quantization = readQuantization(words);
            return sl::AddLeakyRelu(network_, image, sl::LeakyReluInfo(read<float>(words), quantization));
        }
        if (name == "add") {
            const Value other = readValue(words);
            return sl::AddAddition(network_, image, *other.operand, readQuantization(words));
        }
#if ETHOSN_SUPPORT_LIBRARY_VERSION_MAJOR >= 5
        if (name == "mul") {
            const Value other = readValue(words);
            return sl::AddMultiplication(network_, image, *other.operand, readQuantization(words));
        }
#endif
        if (name == "resize" || name == "bilinear") {
            const auto method =
                name == "resize" ? sl::ResizeAlgorithm::NEAREST_NEIGHBOUR : sl::ResizeAlgorithm::BILINEAR;
            const auto quantization = readQuantization(words);
            const auto height = read<uint32_t>(words);
            const sl::ResizeInfo info(method, height, read<uint32_t>(words), quantization);
            return sl::AddResize(network_, image, info);
        }
        if (name == "reshape") {
            return sl::AddReshape(network_, image, readShape(words));
        }
        if (name == "depth_to_space") {
            return sl::AddDepthToSpace(network_, image, sl::DepthToSpaceInfo(read<uint32_t>(words)));
        }
        throw std::runtime_error("this release has no call " + name);
    }

    std::shared_ptr<sl::Network> network_;
    std::vector<char> constants_;
    std::vector<Value> values_;
    std::vector<Source> inputs_, outputs_;
};

std::ifstream open(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) {
        throw std::runtime_error("cannot read " + path);
    }
    return file;
}

void run(const std::vector<std::string>& arguments) {
    if (arguments.size() == 1 && arguments[0] == "--version") {
        std::cout << sl::GetLibraryVersion().ToString() << '\n';
        return;
    }
    if (arguments.size() != 5 && arguments.size() != 6) {
        throw std::runtime_error("usage: client VARIANT SRAM_BYTES NETLIST CONSTANTS RESULT [DEBUG_FOLDER]");
    }
    const auto variant = sl::EthosNVariantFromString(arguments[0].c_str());
    const auto sramBytes = static_cast<uint32_t>(std::stoul(arguments[1]));
    auto netlist = open(arguments[2]);
    auto constants = open(arguments[3]);
    Builder builder(sl::GetFwAndHwCapabilities(variant, sramBytes), {std::istreambuf_iterator<char>(constants), {}});
    std::string line;
    for (size_t number = 1; std::getline(netlist, line); ++number) {
        std::istringstream words(line);
        try {
            const uint32_t id = builder.call(words);
            std::cout << "call " << id << '\n';
        } catch (const std::exception& error) {
            throw std::runtime_error("line " + std::to_string(number) + " (" + line + "): " + error.what());
        }
    }
    sl::CompilationOptions options;
    if (arguments.size() == 6) {
        options.m_DebugInfo.m_DumpDebugFiles = sl::CompilationOptions::DebugLevel::Medium;
        options.m_DebugInfo.m_DebugDir = arguments[5];
    }
    builder.compile(options, arguments[4]);
}

} // namespace

int main(int count, char** words) {
    try {
        run({words + 1, words + count});
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
    return 0;
}
