/* Runs the model on several cameras at once, with enough runs in flight to keep every core of the NPU busy. */
#define _POSIX_C_SOURCE 200809L
#include "results.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char USAGE[] = "usage: run_streams --size WIDTHxHEIGHT STREAM... [options]\n"
                            "Each stream is a file or a pipe of raw frames. Prints a line of JSON for each frame.\n"
                            "  --format F        rgb, bgr, grey, nv12, nv21, yuyv or uyvy (default: nv12)\n"
                            "  --confidence C    keep objects that score above this (default: 0.25)\n"
                            "  --in-flight N     how many runs at once (default: 4)\n" MODEL_USAGE;

enum { MOST_STREAMS = 64 };

typedef struct Stream {
    const char* path;
    uint8_t* pixels;
    size_t filled;
    uint64_t frames;
} Stream;

typedef struct Job {
    Results results;
    gf_frame frame;
    size_t frame_bytes;
    int in_flight, most_in_flight;
} Job;

static int format_named(const char* name) {
    static const char* const NAMES[] = {"rgb", "bgr", "grey", "nv12", "nv21", "yuyv", "uyvy"};
    for (int format = GF_RGB; format <= GF_UYVY; ++format)
        if (strcmp(name, NAMES[format]) == 0)
            return format;
    die("there is no format '%s'; --help lists them", name);
}

static size_t bytes_of(const gf_frame* frame) {
    const size_t width = (size_t)frame->width, height = (size_t)frame->height, even = width + width % 2;
    if (frame->format >= GF_YUYV)
        return 2 * even * height;
    if (frame->format >= GF_NV12)
        return width * height + even * ((height + 1) / 2);
    return width * height * (frame->format == GF_GREY ? 1 : 3);
}

static void finish_oldest(Job* job) {
    check(gf_wait(job->results.model));
    --job->in_flight;
    const unsigned long long tag = gf_tag(job->results.model);
    printf("{\"stream\": %llu, \"frame\": %llu, \"results\": ", tag % MOST_STREAMS, tag / MOST_STREAMS);
    print_results(&job->results);
    puts("}");
    flush_output();
}

/* Takes what has come, and submits the frame if it is whole. Returns 0 at the end of the stream. */
static int read_some(Job* job, Stream* stream, int index, int descriptor) {
    const ssize_t count = read(descriptor, stream->pixels + stream->filled, job->frame_bytes - stream->filled);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        die("cannot read %s: %s", stream->path, strerror(errno));
    if (count > 0 && (stream->filled += (size_t)count) == job->frame_bytes) {
        if (job->in_flight == job->most_in_flight)
            finish_oldest(job);
        job->frame.data = stream->pixels;
        check(gf_set_tag(job->results.model, stream->frames++ * MOST_STREAMS + (uint64_t)index));
        check(gf_submit_frame(job->results.model, &job->frame));
        ++job->in_flight;
        stream->filled = 0;
    }
    return count != 0;
}

/* A stream that stalls holds up neither the others nor the results that are due. */
static void run(Job* job, Stream* streams, struct pollfd* watched, int count) {
    for (int left = count; left || job->in_flight;) {
        const int ready = poll(watched, (nfds_t)count, job->in_flight ? 0 : -1);
        if (ready < 0 && errno != EINTR)
            die("cannot wait for the streams: %s", strerror(errno));
        if (ready == 0)
            finish_oldest(job);
        for (int index = 0; ready > 0 && index < count; ++index)
            if (watched[index].revents && !read_some(job, &streams[index], index, watched[index].fd)) {
                close(watched[index].fd);
                watched[index].fd = -1;
                --left;
            }
    }
}

int main(int argc, char** argv) {
    static const struct option FLAGS[] = {
        {"size", required_argument, NULL, 's'},
        {"format", required_argument, NULL, 'f'},
        {"confidence", required_argument, NULL, 'c'},
        {"in-flight", required_argument, NULL, 'r'},
        MODEL_FLAGS,
    };
    Job job = {.results = {.confidence = 0.25f, .is_one_line = 1}, .frame = {.format = GF_NV12}, .most_in_flight = 4};
    ModelFlags chosen = {.self_checks = -1};
    for (int flag; (flag = getopt_long(argc, argv, "h", FLAGS, NULL)) != -1;) {
        if (flag == 's') {
            char* times = strchr(optarg, 'x');
            if (!times)
                die("--size takes a width and a height, such as 1280x720, not '%s'", optarg);
            *times = '\0';
            job.frame.width = (int)number("--size", optarg, 1, GF_MAX_FRAME_SIDE);
            job.frame.height = (int)number("--size", times + 1, 1, GF_MAX_FRAME_SIDE);
        } else if (flag == 'f')
            job.frame.format = format_named(optarg);
        else if (flag == 'c')
            job.results.confidence = (float)number("--confidence", optarg, 0, 1);
        else if (flag == 'r')
            job.most_in_flight = (int)number("--in-flight", optarg, 1, GF_MAX_RUNS_IN_FLIGHT);
        else
            take_model_flag(&chosen, flag, USAGE);
    }
    const int count = argc - optind;
    if (!count || !job.frame.width)
        take_model_flag(&chosen, '?', USAGE);
    if (count > MOST_STREAMS)
        die("there are %d streams; the limit is %d", count, MOST_STREAMS);

    Stream streams[MOST_STREAMS];
    struct pollfd watched[MOST_STREAMS];
    job.frame_bytes = bytes_of(&job.frame);
    for (int index = 0; index < count; ++index) {
        streams[index] = (Stream){.path = argv[optind + index], .pixels = malloc(job.frame_bytes)};
        if (!streams[index].pixels)
            die("out of memory");
        watched[index] = (struct pollfd){open(streams[index].path, O_RDONLY | O_NONBLOCK), POLLIN, 0};
        if (watched[index].fd < 0)
            die("cannot read %s: %s", streams[index].path, strerror(errno));
    }
    chosen.options.runs_in_flight = job.most_in_flight;
    job.results.model = open_as_asked(&MODEL_DEFINITION, &chosen, MODEL_FILE);
    if (count > 1 && gf_state_count(job.results.model))
        die("this model carries a state from frame to frame, so it takes one stream");
    job.results.iou = gf_usual_iou(job.results.model);
    job.results.width = job.frame.width;
    job.results.height = job.frame.height;
    choose_labels(&job.results);
    run(&job, streams, watched, count);

    gf_close(job.results.model);
    for (int index = 0; index < count; ++index) {
        if (streams[index].filled)
            die("%s ends %zu bytes into a frame of %zu; check --size and --format", streams[index].path,
                streams[index].filled, job.frame_bytes);
        free(streams[index].pixels);
    }
    free(job.results.pixels);
    return 0;
}
