// Measures frames, and the reading of the NPU's memory.
#include "bare_npu.h"
#include "output.h"
#include "request.h"

#include <chrono>

namespace {

template <typename Work> double milliseconds(Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void print_list(const char* name, const std::vector<double>& numbers) {
    print_string(name);
    for (size_t index = 0; index < numbers.size(); ++index)
        printf(index ? ", %.10g" : ": [%.10g", numbers[index]);
    putchar(']');
}

void run_in_flight(Results& results, const std::vector<Input>& inputs, size_t frames, size_t most) {
    for (size_t started = 0, done = 0; done < frames; ++done) {
        for (; started < frames && started < done + most; ++started)
            inputs[started % inputs.size()].submit(results.model);
        check(gf_wait(results.model));
        read_results(&results);
    }
}

} // namespace

void answer_time(Request& request, Results& results, const std::vector<Input>& inputs, int in_flight) {
    const size_t frames = size_t(request.number()), most = size_t(in_flight);
    run_in_flight(results, inputs, most, most); // The first frames fault the memory in.
    const gf_timing* timings;
    int count;
    check(gf_timings(results.model, &timings, &count));
    std::vector<std::vector<double>> steps(static_cast<size_t>(count));
    std::vector<double> alone, cycles(frames);
    for (size_t frame = 0; frame < frames; ++frame) {
        alone.push_back(milliseconds([&] {
            inputs[frame % inputs.size()].run(results);
            read_results(&results);
        }));
        check(gf_timings(results.model, &timings, &count));
        for (size_t step = 0; step < steps.size(); ++step) {
            steps[step].push_back(timings[step].milliseconds);
            cycles[frame] += double(timings[step].cycles);
        }
    }
    const double overlapped = milliseconds([&] { run_in_flight(results, inputs, frames, most); });

    request.start_reply();
    printf("\"in_flight\": %d, \"in_flight_ms\": %.10g, ", in_flight, overlapped / double(frames));
    print_list("frame_ms", alone);
    fputs(", ", stdout);
    print_list("cycles", cycles);
    for (size_t step = 0; step < steps.size(); ++step) {
        fputs(step ? ", " : ", \"step_ms\": {", stdout);
        print_list(timings[step].step, steps[step]);
    }
    fputs("}, ", stdout);
    request.end_reply();
}

// As the library reads an output, once the buffer has been the NPU's.
void answer_memory(Request& request, const gf_options& options) {
    constexpr size_t kBytes = 1 << 19, kRounds = 15;
    const auto npu = bare_npu(options);
    const auto buffer = npu->make_buffer(kBytes);
    std::memset(buffer->map(), 1, kBytes);
    graphfix::Output output(*buffer, kBytes);
    std::vector<double> nanoseconds;
    for (size_t round = 0; round < kRounds; ++round) {
        buffer->unmap();
        output.forget();
        nanoseconds.push_back(1e6 * milliseconds([&] { output.whole(); }) / kBytes);
        if (output.data()[round] != 1)
            die("a buffer of the NPU does not hold what was written to it");
    }
    request.start_reply();
    print_list("ns_per_byte", nanoseconds);
    fputs(", ", stdout);
    request.end_reply();
}
