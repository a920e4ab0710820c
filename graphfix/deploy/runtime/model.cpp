#include "model.h"

#include "self_check.h"

#include <chrono>
#include <cstring>

using namespace graphfix;

namespace {

// A run's timings are the input, then each stage's CPU work and its NPU work, then the head and the objects.
constexpr ptrdiff_t kHead = -2, kObjects = -1;

class Stopwatch {
  public:
    explicit Stopwatch(gf_timing& timing) : timing_(timing) {}
    ~Stopwatch() { timing_.milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start_).count(); }

  private:
    using Clock = std::chrono::steady_clock;
    gf_timing& timing_;
    Clock::time_point start_ = Clock::now();
};

} // namespace

gf_model::Run::Run(gf_model& model)
    : values(model.definition, model.constants_, *model.npu_), worker([this, &model] { model.run_stages(*this); }) {
    timings.push_back({"input", 0});
    for (const Stage& stage : model.definition.stages) {
        for (const Program& program : stage.before)
            timings.push_back({program.name, 0});
        timings.push_back({stage.name, 0});
    }
    timings.insert(timings.end(), {{model.definition.head.name, 0}, {"objects", 0}});
}

gf_model::gf_model(const gf_definition& described, const char* path)
    : definition(described), file_(definition, path), constants_(file_.read(definition.constants)),
      npu_(open_npu(definition, file_)), finder_(definition, constants_) {
    if (definition.image.value != kNone)
        frames_.emplace(definition, constants_);
    for (auto& run : runs_)
        run = std::make_unique<Run>(*this);
}

gf_model::Run& gf_model::begin() {
    if (in_flight_ == 2)
        fail(GF_ERROR_ORDER, "two runs are in flight already; call gf_wait");
    finished_ = nullptr;
    Run& run = next();
    run.values.clear();
    run.has_outputs = run.has_decoded = false;
    for (gf_timing& timing : run.timings)
        timing.milliseconds = 0;
    return run;
}

void gf_model::take_frame(const gf_frame* given) {
    const gf_frame frame = checked(given);
    if (!frames_ && definition.image.width)
        fail(GF_ERROR_UNSUPPORTED, "this model was calibrated on arrays; give it tensors, or deploy with image flags");
    if (!frames_)
        fail(GF_ERROR_UNSUPPORTED, "this model's input is not a single image; give it tensors");
    Run& run = begin();
    const Stopwatch stopwatch(run.timings[0]);
    run.placement = frames_->write(frame, run.values[definition.image.value]);
}

void gf_model::take_tensors(const gf_tensor* inputs, int count) {
    if (!inputs || count != definition.inputs.count)
        fail(GF_ERROR_ARGUMENT, "the model takes %d inputs, not %d", definition.inputs.count, inputs ? count : 0);
    for (int index = 0; index < count; ++index) {
        const Value& value = definition.values[definition.inputs[index].value];
        const size_t wanted = Tensor{nullptr, value.type, Shape::of(value.shape)}.bytes();
        if (!inputs[index].data || inputs[index].bytes != wanted)
            fail(GF_ERROR_ARGUMENT, "input %s takes %zu bytes, not %zu", definition.inputs[index].name, wanted,
                 inputs[index].data ? inputs[index].bytes : 0);
    }
    Run& run = begin();
    const Stopwatch stopwatch(run.timings[0]);
    for (int index = 0; index < count; ++index)
        std::memcpy(run.values[definition.inputs[index].value].data, inputs[index].data, inputs[index].bytes);
    run.values.run(definition.quantize);
    run.placement = whole_input(definition.image);
}

void gf_model::require_idle() const {
    if (in_flight_)
        fail(GF_ERROR_ORDER, "a run is in flight; call gf_wait first");
}

void gf_model::run_stages(Run& run) {
    gf_timing* timing = &run.timings[1];
    for (int index = 0; index < definition.stages.count; ++index) {
        for (const Program& program : definition.stages[index].before) {
            const Stopwatch stopwatch(*timing++);
            run.values.run(program);
        }
        const std::lock_guard turn(npu_turn_);
        const Stopwatch stopwatch(*timing++);
        npu_->run(index, run.values.ports());
    }
}

void gf_model::finish() {
    run_stages(next());
    finished_ = &next();
}

void gf_model::submit() {
    next().worker.start();
    ++in_flight_;
}

void gf_model::wait() {
    if (!in_flight_)
        fail(GF_ERROR_ORDER, "no run is in flight");
    Run& run = *runs_[oldest_];
    oldest_ = 1 - oldest_;
    --in_flight_;
    finished_ = nullptr;
    run.worker.wait();
    finished_ = &run;
}

gf_model::Run& gf_model::finished() const {
    if (!finished_)
        fail(GF_ERROR_ORDER, "there is no finished run to read");
    return *finished_;
}

// Only on demand, since a detector's objects may come straight from the NPU's bytes.
void gf_model::run_head(Run& run) {
    if (run.has_outputs)
        return;
    const Stopwatch stopwatch(run.timings.end()[kHead]);
    finished_ = nullptr; // Its steps overwrite earlier results, so they cannot run again after a failure.
    run.values.run(definition.head);
    finished_ = &run;
    run.has_outputs = true;
}

const Tensor& gf_model::output(int index) {
    if (index < 0 || index >= definition.outputs.count)
        fail(GF_ERROR_ARGUMENT, "the model has %d outputs, so none has index %d", definition.outputs.count, index);
    Run& run = finished();
    run_head(run);
    return run.values[definition.outputs[index].value];
}

const std::vector<gf_object>& gf_model::detect(float confidence, float iou) {
    const Detector& detector = definition.detector;
    if (detector.decoding == Decoding::None)
        fail(GF_ERROR_UNSUPPORTED, "this model was not deployed as a detector; read its outputs, or give --decoder");
    if (std::isnan(confidence) || !(iou >= 0 && iou <= 1))
        fail(GF_ERROR_ARGUMENT, "the confidence must be a number, and the IoU from 0 to 1");
    Run& run = finished();
    if (detector.decoding != Decoding::ThresholdFirst)
        run_head(run);
    const Stopwatch stopwatch(run.timings.end()[kObjects]);
    if (!run.has_decoded)
        run.values.run(detector.program);
    run.has_decoded = true;
    return finder_.find(run.values, run.placement, confidence, iou);
}

void gf_model::self_check() {
    require_idle();
    check_stages(definition, file_.read(definition.samples), *npu_, begin().values);
}
