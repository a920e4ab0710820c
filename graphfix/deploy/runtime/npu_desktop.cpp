// Computes the NPU's stages on the CPU, so that an application can be written with no board.
#include "desktop_kernels.h"
#include "dma_buf.h"

#include <algorithm>
#include <map>

namespace graphfix {
namespace {

class DesktopNpu : public Npu {
  public:
    DesktopNpu(const gf_definition& definition, Memory arrays)
        : definition_(definition), arrays_(std::move(arrays)), workspace_(definition.desktop_bytes) {
        for (const Stage& stage : definition.stages)
            for (const Layer& layer : stage.layers) {
                sums_.resize(std::max(sums_.size(), size_t(layer.output.channels)));
                if (layer.kind == Kind::Convolve)
                    convolutions_.try_emplace(&layer, layer, arrays_);
            }
    }

    std::unique_ptr<NpuBuffer> import_buffer(int dma_buf, size_t bytes) override {
        return std::make_unique<CopiedDmaBuf>(dma_buf, bytes);
    }

    uint64_t run(int stage, const Ports& ports) override {
        for (const Layer& layer : definition_.stages[stage].layers) {
            Operands operands{layer, arrays_, {}, address(layer.output, ports)};
            for (int index = 0; index < layer.inputs.count; ++index)
                operands.inputs[index] = address(layer.inputs[index], ports);
            run_layer(operands);
        }
        return 0;
    }

  private:
    int8_t* address(const Map& map, const Ports& ports) const {
        if (map.place == Place::Port)
            return ports[map.offset]->map();
        return (map.place == Place::Constants ? arrays_ : workspace_).at<int8_t>(map.offset);
    }

    void run_layer(const Operands& operands) {
        switch (operands.layer.kind) {
        case Kind::Convolve:
            return convolutions_.at(&operands.layer).run(operands);
        case Kind::Depthwise:
            return depthwise(operands, sums_.data());
        case Kind::MaxPool:
        case Kind::AveragePool:
            return pool(operands, sums_.data());
        case Kind::Resize:
            return resize(operands);
        case Kind::Paste:
            return paste(operands);
        case Kind::Combine:
            return combine(operands);
        case Kind::DepthToSpace:
            return depth_to_space(operands);
        }
    }

    const gf_definition& definition_;
    Memory arrays_, workspace_;
    std::vector<int32_t> sums_;
    std::map<const Layer*, Convolution> convolutions_;
};

} // namespace

const char* const kRunner = "desktop";

std::unique_ptr<Npu> open_npu(const gf_definition& definition, const ReadPart& read, const gf_options&) {
    return std::make_unique<DesktopNpu>(definition, read(definition.desktop));
}

} // namespace graphfix
