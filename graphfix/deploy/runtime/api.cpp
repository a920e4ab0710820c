// The C interface: it checks pointers, and lets no exception out.
#include "model.h"

#include <system_error>

using namespace graphfix;

namespace {

thread_local Failure last_failure;

template <typename Work> gf_status guarded(Work work) {
    try {
        work();
        return GF_OK;
    } catch (...) {
        last_failure = caught();
        return last_failure.status;
    }
}

template <typename T> T& required(T* pointer, const char* name) {
    if (!pointer)
        fail(GF_ERROR_ARGUMENT, "`%s` is null", name);
    return *pointer;
}

gf_options checked(const gf_options* given) {
    gf_options options = given ? *given : gf_options{};
    if (options.runs_in_flight < 0 || options.runs_in_flight > GF_MAX_RUNS_IN_FLIGHT)
        fail(GF_ERROR_ARGUMENT, "`runs_in_flight` must be from 1 to %d, not %d", GF_MAX_RUNS_IN_FLIGHT,
             options.runs_in_flight);
    if (options.timeout_ms < 0)
        fail(GF_ERROR_ARGUMENT, "`timeout_ms` must be above zero, not %d", options.timeout_ms);
    options.runs_in_flight = options.runs_in_flight ? options.runs_in_flight : 2;
    return options;
}

gf_tensor described(const char* name, const Tensor& tensor) {
    gf_tensor result{name, tensor.type, tensor.shape.rank, {}, tensor.data, tensor.bytes()};
    std::copy(tensor.shape.begin(), tensor.shape.end(), result.shape);
    return result;
}

// Leaves an empty list if `read` fails.
template <typename T, typename Read> gf_status give_list(const T** items, int* count, Read read) {
    return guarded([&] {
        required(count, "count") = 0;
        required(items, "the list") = nullptr;
        const std::vector<T>& list = read();
        *items = list.data();
        *count = int(list.size());
    });
}

} // namespace

Failure graphfix::caught() {
    try {
        try {
            throw;
        } catch (const std::bad_alloc&) {
            fail(GF_ERROR_MEMORY, "out of memory");
        } catch (const std::system_error& error) {
            fail(GF_ERROR_MEMORY, "the system refused: %s", error.what());
        } catch (const std::exception& error) { // Only the NPU's libraries throw others.
            fail(GF_ERROR_NPU, "the NPU's runtime failed: %s", error.what());
        }
    } catch (const Failure& failure) {
        return failure;
    } catch (...) {
        return {GF_ERROR_NPU, "the NPU's runtime failed"};
    }
}

const char* gf_last_error(void) { return last_failure.message; }

const char* gf_runner(void) { return kRunner; }

gf_status gf_open(const gf_definition* definition, const char* path, gf_model** model) {
    return gf_open_with(definition, path, nullptr, model);
}

gf_status gf_open_with(const gf_definition* definition, const char* path, const gf_options* options, gf_model** model) {
    return guarded([&] {
        required(model, "model") = nullptr;
        if (required(definition, "definition").version != kDefinitionVersion)
            fail(GF_ERROR_UNSUPPORTED, "this model and the runtime are from different releases of graphfix");
#ifdef __x86_64__
        if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
            fail(GF_ERROR_UNSUPPORTED, "on x86, graphfix needs a processor with AVX2, FMA and BMI2");
#endif
        *model = new gf_model(*definition, &required(path, "path"), checked(options));
    });
}

void gf_close(gf_model* model) { delete model; }

gf_status gf_self_check(gf_model* model) {
    return guarded([&] { required(model, "model").self_check(); });
}

gf_status gf_run_frame(gf_model* model, const gf_frame* frame) {
    return guarded([&] {
        required(model, "model").require_idle();
        model->take_frame(frame);
        model->finish();
    });
}

gf_status gf_run_tensors(gf_model* model, const gf_tensor* inputs, int count) {
    return guarded([&] {
        required(model, "model").require_idle();
        model->take_tensors(inputs, count);
        model->finish();
    });
}

gf_status gf_submit_frame(gf_model* model, const gf_frame* frame) {
    return guarded([&] {
        required(model, "model").take_frame(frame);
        model->submit();
    });
}

gf_status gf_submit_tensors(gf_model* model, const gf_tensor* inputs, int count) {
    return guarded([&] {
        required(model, "model").take_tensors(inputs, count);
        model->submit();
    });
}

gf_status gf_import_frame(gf_model* model, int dma_buf, int* handle) {
    return guarded([&] {
        required(handle, "handle") = -1;
        *handle = required(model, "model").import_frame(dma_buf);
    });
}

gf_status gf_run_imported(gf_model* model, int handle) {
    return guarded([&] {
        required(model, "model").require_idle();
        model->take_imported(handle);
        model->finish();
    });
}

gf_status gf_submit_imported(gf_model* model, int handle) {
    return guarded([&] {
        required(model, "model").take_imported(handle);
        model->submit();
    });
}

gf_status gf_reset_state(gf_model* model) {
    return guarded([&] { required(model, "model").reset_state(); });
}

gf_status gf_wait(gf_model* model) {
    return guarded([&] { required(model, "model").wait(); });
}

gf_status gf_set_tag(gf_model* model, uint64_t tag) {
    return guarded([&] { required(model, "model").next_tag = tag; });
}

uint64_t gf_tag(const gf_model* model) { return model ? model->finished_tag : 0; }

gf_status gf_output(gf_model* model, int index, gf_tensor* output) {
    return guarded([&] {
        required(output, "output") = {};
        const Tensor& tensor = required(model, "model").output(index);
        *output = described(model->definition.outputs[index].name, tensor);
    });
}

gf_status gf_detect(gf_model* model, float confidence, float iou, const gf_object** objects, int* count) {
    return give_list(objects, count, [&]() -> auto& { return required(model, "model").detect(confidence, iou); });
}

gf_status gf_read_mask(gf_model* model, int object, uint8_t* pixels, size_t capacity, gf_map* map) {
    return guarded([&] { required(model, "model").read_mask(object, pixels, capacity, required(map, "map") = {}); });
}

gf_status gf_read_map(gf_model* model, void* pixels, size_t capacity, gf_map* map) {
    return guarded([&] { required(model, "model").read_map(pixels, capacity, required(map, "map") = {}); });
}

gf_status gf_classify(gf_model* model, int most, const gf_class** classes, int* count) {
    return give_list(classes, count, [&]() -> auto& { return required(model, "model").classify(most); });
}

gf_status gf_read_text(gf_model* model, gf_text* text) {
    return guarded([&] {
        required(text, "text") = {};
        *text = required(model, "model").read_text();
    });
}

gf_status gf_set_multi_label(gf_model* model, int is_on) {
    return guarded([&] { required(model, "model").is_multi_label = is_on; });
}

gf_status gf_timings(gf_model* model, const gf_timing** timings, int* count) {
    return give_list(timings, count, [&]() -> auto& { return required(model, "model").timings(); });
}

int gf_input_count(const gf_model* model) { return model ? model->definition.inputs.count : 0; }

int gf_output_count(const gf_model* model) { return model ? model->definition.outputs.count : 0; }

int gf_state_count(const gf_model* model) { return model ? model->definition.states.count : 0; }

gf_status gf_input(const gf_model* model, int index, gf_tensor* input) {
    return guarded([&] {
        required(input, "input") = {};
        const gf_definition& definition = required(model, "model").definition;
        if (index < 0 || index >= definition.inputs.count)
            fail(GF_ERROR_ARGUMENT, "the model has %d inputs, so none has index %d", definition.inputs.count, index);
        const Value& value = definition.values[definition.inputs[index].value];
        *input = described(definition.inputs[index].name, {nullptr, value.type, Shape::of(value.shape)});
    });
}

int gf_can_detect(const gf_model* model) { return model && model->definition.decoder.has_objects(); }

const char* gf_task(const gf_model* model) { return model ? model->definition.decoder.task : nullptr; }

const char* gf_decoder(const gf_model* model) { return model ? model->definition.decoder.name : nullptr; }

float gf_usual_iou(const gf_model* model) { return model ? model->definition.decoder.usual_iou : 0; }

const char* gf_class_name(const gf_model* model, int class_id) {
    return model ? class_name(model->definition, class_id) : nullptr;
}

const char* gf_source_sha256(const gf_model* model) { return model ? model->definition.source_sha256 : nullptr; }

const char* gf_build_sha256(const gf_model* model) { return model ? model->definition.build_sha256 : nullptr; }

const char* gf_driver_release(const gf_model* model) { return model ? model->definition.driver : nullptr; }
