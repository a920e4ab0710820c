// Stands in for Arm's Driver Library. An inference saves its input buffers as input_N.bin, and fills its output buffers
// from output_N.bin. If states.txt is there, each of its numbers is what an inference says after one more wait has
// timed out. Closing one that was last seen queued aborts. A program that it is linked into can count the reads of one
// inference's outputs.
#include "driver_parts.h"
#include "watched_memory.h"

#include <poll.h>

namespace ethosn::driver_library {

namespace {
bool watches = false;
std::vector<InferenceResult> states;
size_t waits = 0;
} // namespace

extern "C" void watch_next_outputs() { watches = true; }
extern "C" void count_reads(uint64_t counts[2]) { watched::finish(counts); }

extern "C" int poll(pollfd*, nfds_t, int) { return ++waits >= states.size(); }

Inference* Network::ScheduleInference(Buffer* const inputs[], uint32_t input_count, Buffer* const outputs[],
                                      uint32_t output_count) CONST {
    is_scheduling = true;
    for (uint32_t index = 0; index < input_count; ++index)
        std::ofstream("input_" + std::to_string(index) + ".bin", std::ios::binary)
            .write(reinterpret_cast<char*>(inputs[index]->Map()), inputs[index]->GetSize());
    auto result = InferenceResult::Completed;
    for (uint32_t index = 0; index < output_count; ++index)
        if (!std::ifstream("output_" + std::to_string(index) + ".bin", std::ios::binary)
                 .read(reinterpret_cast<char*>(outputs[index]->Map()), outputs[index]->GetSize()))
            result = InferenceResult::Error;
    for (uint32_t index = 0; watches && index < output_count; ++index)
        watched::watch(outputs[index]->Map(), outputs[index]->GetSize());
    is_scheduling = watches = false;
    states.clear();
    waits = 0;
    std::ifstream earlier("states.txt");
    for (int state; earlier >> state;)
        states.push_back(InferenceResult(state));
    states.push_back(result);
    int ends[2];
    if (pipe(ends) != 0 || write(ends[1], states.data(), states.size() * sizeof result) < 0)
        std::abort();
    close(ends[1]);
    return new Inference(ends[0]);
}

Inference::~Inference() {
    if (states[waits - 1] == InferenceResult::Scheduled)
        std::abort();
    close(IMPL->descriptor);
}

} // namespace ethosn::driver_library
