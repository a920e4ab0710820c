#include "model.h"

#include "self_check.h"

#include <cerrno>
#include <chrono>
#include <cstring>
#include <unistd.h>

using namespace graphfix;

namespace {

// A run's timings are the input, then each stage's CPU work and its NPU work, then the head, and then these.
constexpr size_t kObjects = 1, kMasks = 2;

void require_room(size_t capacity, const gf_map& map) {
    if (capacity < map.bytes)
        fail(GF_ERROR_ARGUMENT, "the %dx%d map takes %zu bytes, not %zu", map.width, map.height, map.bytes, capacity);
}

class Stopwatch {
  public:
    explicit Stopwatch(gf_timing& timing) : timing_(timing) {}
    ~Stopwatch() { timing_.milliseconds += std::chrono::duration<double, std::milli>(Clock::now() - start_).count(); }

  private:
    using Clock = std::chrono::steady_clock;
    gf_timing& timing_;
    Clock::time_point start_ = Clock::now();
};

} // namespace

gf_model::Run::Run(gf_model& model)
    : values(model.definition, model.constants_, *model.npu_), worker([this, &model] { model.run_stages(*this); }) {
    timings.push_back({"input", 0, 0});
    for (const Stage& stage : model.definition.stages) {
        for (const Program& program : stage.before)
            timings.push_back({program.name, 0, 0});
        timings.push_back({stage.name, 0, 0});
    }
    head_timing = timings.size();
    timings.insert(timings.end(), {{model.definition.head.name, 0, 0}, {"objects", 0, 0}});
    if (model.definition.decoder.has_masks())
        timings.push_back({"masks", 0, 0});
}

gf_model::gf_model(const gf_definition& described, const char* path, const gf_options& options)
    : definition(described), file_(definition, path), constants_(file_.read(definition.constants)),
      npu_(open_npu(
          definition, [this](const Part& part) { return file_.read(part); }, options)),
      finder_(definition, constants_), maps_(definition, constants_), classes_(definition),
      runs_(size_t(options.runs_in_flight)) {
    if (definition.image.value != kNone)
        frames_.emplace(definition, constants_);
    for (const State& state : definition.states) {
        const Value& value = definition.values[state.input];
        states_.emplace_back(Tensor{nullptr, value.type, Shape::of(value.shape)}.bytes());
    }
    for (auto& run : runs_)
        run = std::make_unique<Run>(*this);
}

gf_model::Run& gf_model::begin() {
    if (in_flight_ == runs_.size())
        fail(GF_ERROR_ORDER, "%zu runs are in flight already; call gf_wait", in_flight_);
    finished_ = nullptr;
    Run& run = next();
    run.values.clear();
    run.tag = next_tag;
    run.carries_state = run.has_outputs = run.has_decoded = run.has_objects = false;
    for (gf_timing& timing : run.timings)
        timing = {timing.step, 0, 0};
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
    run.carries_state = !states_.empty();
}

int gf_model::import_frame(int dma_buf) {
    const Image& image = definition.image;
    if (!image.is_nv12)
        fail(GF_ERROR_UNSUPPORTED, "this model's NPU takes no camera frames as they are; build it with --camera nv12");
    const off_t size = lseek(dma_buf, 0, SEEK_END), bytes = off_t(image.width) * image.height * 3 / 2;
    if (size < 0)
        fail(GF_ERROR_ARGUMENT, "%d is not a dma-buf: %s", dma_buf, std::strerror(errno));
    if (size < bytes)
        fail(GF_ERROR_ARGUMENT, "the dma-buf has %jd bytes, and a %dx%d NV12 frame takes %jd", intmax_t(size),
             image.width, image.height, intmax_t(bytes));
    imported_.push_back(npu_->import_buffer(dma_buf, size_t(bytes)));
    return int(imported_.size()) - 1;
}

void gf_model::take_imported(int handle) {
    if (handle < 0 || size_t(handle) >= imported_.size())
        fail(GF_ERROR_ARGUMENT, "gf_import_frame gave no handle %d for this model", handle);
    Run& run = begin();
    run.values.lend(definition.image.value, *imported_[size_t(handle)]);
    run.placement = whole_input(definition.image);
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
    for (size_t at = 0; run.carries_state && at < states_.size(); ++at)
        std::memcpy(run.values[definition.states[int64_t(at)].input].data, states_[at].data(), states_[at].size());
    gf_timing* timing = &run.timings[1];
    for (int index = 0; index < definition.stages.count; ++index) {
        for (const Program& program : definition.stages[index].before) {
            const Stopwatch stopwatch(*timing++);
            run.values.run(program);
        }
        const std::lock_guard turn(npu_->turns());
        const Stopwatch stopwatch(*timing);
        timing++->cycles = npu_->run(index, run.values.ports());
    }
    if (run.carries_state)
        leave_state(run);
}

// The head cannot wait until it is asked for.
void gf_model::leave_state(Run& run) {
    const Stopwatch stopwatch(run.timings[run.head_timing]);
    if ((run.has_decoded = definition.decoder.upsampling.shape.count))
        run.values.run(definition.decoder.program);
    run.values.run(definition.head);
    run.has_outputs = true;
    for (size_t at = 0; at < states_.size(); ++at)
        std::memcpy(states_[at].data(), run.values[definition.states[int64_t(at)].output].data, states_[at].size());
}

void gf_model::reset_state() {
    require_idle();
    for (auto& state : states_)
        std::fill(state.begin(), state.end(), 0);
}

void gf_model::finish() {
    finished_tag = next().tag;
    run_stages(next());
    finished_ = &next();
}

void gf_model::submit() {
    for (size_t at = 0; next().carries_state && at < runs_.size(); ++at)
        runs_[at]->worker.settle();
    next().worker.start();
    ++in_flight_;
}

void gf_model::wait() {
    if (!in_flight_)
        fail(GF_ERROR_ORDER, "no run is in flight");
    Run& run = *runs_[oldest_];
    oldest_ = (oldest_ + 1) % runs_.size();
    --in_flight_;
    finished_tag = run.tag;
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
    const Stopwatch stopwatch(run.timings[run.head_timing]);
    if (definition.decoder.upsampling.shape.count)
        run_once(run, definition.decoder.program, run.has_decoded);
    run_once(run, definition.head, run.has_outputs);
}

void gf_model::run_once(Run& run, const Program& program, bool& is_done) {
    if (is_done)
        return;
    finished_ = nullptr; // Its steps overwrite earlier results, so they cannot run again after a failure.
    run.values.run(program);
    finished_ = &run;
    is_done = true;
}

const Tensor& gf_model::output(int index) {
    if (index < 0 || index >= definition.outputs.count)
        fail(GF_ERROR_ARGUMENT, "the model has %d outputs, so none has index %d", definition.outputs.count, index);
    Run& run = finished();
    run_head(run);
    return run.values[definition.outputs[index].value];
}

gf_model::Run& gf_model::for_task(bool is_its_task, const char* noun) const {
    if (!is_its_task && definition.decoder.task)
        fail(GF_ERROR_UNSUPPORTED, "this model gives no %s: its task is %s", noun, definition.decoder.task);
    if (!is_its_task)
        fail(GF_ERROR_UNSUPPORTED, "this model gives no %s; read its outputs, or deploy it with --decoder", noun);
    return finished();
}

template <typename Read>
auto gf_model::decoded(Run& run, bool needs_program, size_t step, Read read) -> decltype(read()) {
    if (needs_program && !definition.decoder.upsampling.shape.count)
        run_head(run);
    const Stopwatch stopwatch(run.timings[run.head_timing + step]);
    if (needs_program)
        run_once(run, definition.decoder.program, run.has_decoded);
    return read();
}

const std::vector<gf_object>& gf_model::detect(float confidence, float iou) {
    const Decoder& decoder = definition.decoder;
    if (decoder.has_objects() && (std::isnan(confidence) || !(iou >= 0 && iou <= 1)))
        fail(GF_ERROR_ARGUMENT, "the confidence must be a number, and the IoU from 0 to 1");
    Run& run = for_task(decoder.has_objects(), "objects");
    return decoded(run, decoder.decoding != Decoding::ThresholdFirst, kObjects, [&]() -> auto& {
        if (!std::exchange(run.has_objects, true))
            maps_.forget_prototypes();
        return finder_.find(run.values, run.placement, {confidence, iou, is_multi_label});
    });
}

void gf_model::read_mask(int object, uint8_t* pixels, size_t capacity, gf_map& map) {
    Run& run = for_task(definition.decoder.has_masks(), "masks");
    if (!run.has_objects)
        fail(GF_ERROR_ORDER, "this run has no objects yet; call gf_detect");
    if (object < 0 || size_t(object) >= finder_.objects().size())
        fail(GF_ERROR_ARGUMENT, "there are %zu objects, so none has index %d", finder_.objects().size(), object);
    map = maps_.mask_area(run.placement, finder_.objects()[size_t(object)]);
    if (!pixels)
        return;
    require_room(capacity, map);
    decoded(run, !definition.decoder.prototypes.count, kMasks,
            [&] { maps_.write_mask(run.values, run.placement, map, finder_.details(size_t(object)), pixels); });
}

void gf_model::read_map(void* pixels, size_t capacity, gf_map& map) {
    Run& run = for_task(definition.decoder.decoding >= Decoding::Scores, "map");
    map = maps_.whole_area(run.placement);
    if (!pixels)
        return;
    require_room(capacity, map);
    decoded(run, definition.decoder.difference == kNone, kObjects,
            [&] { maps_.write_whole(run.values, run.placement, map, pixels); });
}

const std::vector<gf_class>& gf_model::classify(int most) {
    Run& run = for_task(definition.decoder.decoding == Decoding::Classes, "classes");
    if (most < 1)
        fail(GF_ERROR_ARGUMENT, "`most` must be 1 or more, not %d", most);
    return decoded(run, true, kObjects,
                   [&]() -> auto& { return classes_.rank(run.values[definition.decoder.scores], most); });
}

gf_text gf_model::read_text() {
    Run& run = for_task(definition.decoder.decoding == Decoding::Text, "text");
    return decoded(run, true, kObjects, [&] { return classes_.read(run.values[definition.decoder.scores]); });
}

void gf_model::self_check() {
    require_idle();
    check_stages(definition, file_.read(definition.samples), *npu_, begin().values);
}
