// gf_board PATIENCE TIMEOUT_MS DEVICE: answers the requests on standard input, about the model.gfm in this folder.
#include "bare_npu.h"
#include "request.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <poll.h>
#include <sys/utsname.h>
#include <thread>
#include <unistd.h>

namespace {

// Nobody waits for an answer once the input is closed. The pause lets a short request finish, and the model close.
void end_on_hang_up() {
    std::thread([] {
        for (pollfd input{STDIN_FILENO, POLLRDHUP, 0}; poll(&input, 1, -1) < 1;)
            continue;
        std::this_thread::sleep_for(std::chrono::seconds(1));
        _exit(1);
    }).detach();
}

void print_field(const char* name, const char* text) {
    printf("\"%s\": ", name);
    print_string(text);
    fputs(", ", stdout);
}

void answer_describe(const Request& request, int cores) {
    utsname system{};
    uname(&system);
    request.start_reply();
    print_field("runner", gf_runner());
    print_field("machine", system.machine);
    print_field("kernel", system.release);
    printf("\"cpus\": %ld, \"npu_cores\": %d, ", sysconf(_SC_NPROCESSORS_ONLN), cores);
    request.end_reply();
}

bool answer_check(const Request& request, gf_model* model) {
    const gf_status status = gf_self_check(model);
    if (status != GF_ERROR_SELF_CHECK && status != GF_ERROR_NPU)
        check(status);
    request.start_reply();
    print_field("problem", status == GF_OK ? "" : gf_last_error());
    request.end_reply();
    return status == GF_OK;
}

void answer_results(Request& request, Results& results) {
    Input(request, results.model).run(results);
    if (has_map(&results)) {
        const gf_map map = read_map(&results);
        request.start_reply();
        printf("\"shape\": [%d, %d, %d], ", map.height, map.width, map.channels);
        return request.end_reply(results.pixels, map.bytes);
    }
    request.start_reply();
    fputs("\"results\": ", stdout);
    print_results(&results);
    fputs(", ", stdout);
    request.end_reply();
}

void serve(unsigned patience, gf_options options) {
    const int cores = bare_npu(options)->turns().cores;
    options.runs_in_flight = std::min(cores + 1, GF_MAX_RUNS_IN_FLIGHT);
    Results results{};
    check(gf_open_with(&gf_model_definition, "model.gfm", &options, &results.model));
    results.iou = gf_usual_iou(results.model);
    results.is_one_line = 1;
    std::vector<Input> held;
    bool is_healthy = true;
    for (Request request; request.read(patience);) {
        if (request.verb == "describe")
            answer_describe(request, cores);
        else if (request.verb == "check")
            is_healthy = answer_check(request, results.model);
        else if (request.verb == "network")
            answer_network(request, options);
        else if (!is_healthy) // A folder's requests were written before anyone knew.
            continue;
        else if (request.verb == "memory")
            answer_memory(request, options);
        else if (request.verb == "hold") {
            held.emplace_back(request, results.model);
            request.start_reply();
            request.end_reply();
        } else if (request.verb == "time" || request.verb == "results") {
            results.confidence = float(request.number());
            choose_labels(&results);
            request.verb == "time" ? answer_time(request, results, held, options.runs_in_flight)
                                   : answer_results(request, results);
        } else
            die("a request is damaged");
    }
    gf_close(results.model);
    std::free(results.pixels);
}

} // namespace

int main(int argc, char** argv) {
    if (argc != 4)
        die("this program is for `graphfix board`; in a folder that it wrote, run `sh run.sh`");
    const auto patience = unsigned(std::atoi(argv[1]));
    if (patience)
        end_on_hang_up();
    try {
        serve(patience, {0, *argv[3] ? argv[3] : nullptr, std::atoi(argv[2])});
    } catch (...) {
        die("%s", graphfix::caught().message);
    }
}
