/* Runs the model on images, or times it. */
#define _POSIX_C_SOURCE 200809L
#include "results.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char USAGE[] =
    "usage: run_model IMAGE.ppm... [options]\n"
    "       run_model --tensors INPUT.bin... [options]\n"
    "Prints the task's results as JSON, or with no known task, the outputs' shapes.\n"
    "With several images, each has a line with its name and its results.\n"
    "  --confidence C    keep objects that score above this (default: 0.25)\n"
    "  --iou I           suppress boxes that overlap by more than this (default: the decoder's)\n"
    "  --map FILE        write a map of classes or a picture to a new PGM or PPM file, or depths to a PFM\n"
    "  --bench N         print each step's mean time over N frames instead\n"
    "  --save PREFIX     write the outputs' bytes to new files PREFIX0.bin, PREFIX1.bin...\n"
    "  --tensors         the files hold the bytes of the model's inputs\n" MODEL_USAGE;

typedef struct Job {
    gf_model* model;
    gf_frame frame;
    gf_tensor* tensors; /* Null for a frame. */
    int tensor_count;
    Results* results;
} Job;

static void run(const Job* job) {
    check(job->tensors ? gf_run_tensors(job->model, job->tensors, job->tensor_count)
                       : gf_run_frame(job->model, &job->frame));
}

static void submit(const Job* job) {
    check(job->tensors ? gf_submit_tensors(job->model, job->tensors, job->tensor_count)
                       : gf_submit_frame(job->model, &job->frame));
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double time_two_in_flight(const Job* job, int frames) {
    const double start = milliseconds();
    submit(job);
    for (int frame = 1; frame <= frames; ++frame) {
        if (frame < frames)
            submit(job);
        check(gf_wait(job->model));
        read_results(job->results);
    }
    return (milliseconds() - start) / frames;
}

static void bench(const Job* job, int frames) {
    const gf_timing* timings;
    int count;
    time_two_in_flight(job, 2); /* The first frames fault the memory in. */
    check(gf_timings(job->model, &timings, &count));
    double* totals = calloc((size_t)count, sizeof *totals);
    if (!totals)
        die("out of memory");
    const double overlapped = time_two_in_flight(job, frames), start = milliseconds();
    for (int frame = 0; frame < frames; ++frame) {
        run(job);
        read_results(job->results);
        check(gf_timings(job->model, &timings, &count));
        for (int step = 0; step < count; ++step)
            totals[step] += timings[step].milliseconds;
    }
    const double alone = (milliseconds() - start) / frames;
    printf("{\"format\": \"graphfix-bench\", \"format_version\": 1, \"runner\": \"%s\", \"frames\": %d,\n", gf_runner(),
           frames);
#if MODEL_CYCLES
    printf(" \"estimated_cycles\": %lld,\n", (long long)MODEL_CYCLES);
#endif
    printf(" \"step_ms\": {");
    for (int step = 0; step < count; ++step) {
        printf(step ? ",\n  " : "\n  ");
        print_string(timings[step].step);
        printf(": %.4f", totals[step] / frames);
    }
    printf("},\n \"frame_ms\": %.4f, \"frame_ms_two_in_flight\": %.4f}\n", alone, overlapped);
    free(totals);
}

static void save(gf_model* model, const char* prefix) {
    for (int index = 0; index < gf_output_count(model); ++index) {
        gf_tensor output;
        check(gf_output(model, index, &output));
        char path[4096];
        if (snprintf(path, sizeof path, "%s%d.bin", prefix, index) >= (int)sizeof path)
            die("the prefix of --save is too long");
        FILE* file = new_file(path);
        fwrite(output.data, 1, output.bytes, file);
        close_new_file(file, path);
    }
}

static void take_image(Job* job, const char* path) {
    free((void*)job->frame.data);
    job->frame = read_ppm(path);
    job->results->width = job->frame.width;
    job->results->height = job->frame.height;
}

static void run_each(Job* job, char** paths, int count) {
    job->results->is_one_line = 1;
    for (int index = 0; index < count; ++index) {
        take_image(job, paths[index]);
        if (gf_run_frame(job->model, &job->frame) != GF_OK)
            die("%s: %s", paths[index], gf_last_error());
        fputs("{\"image\": ", stdout);
        print_string(paths[index]);
        fputs(", \"results\": ", stdout);
        print_results(job->results);
        puts("}");
    }
}

int main(int argc, char** argv) {
    static const struct option FLAGS[] = {
        {"confidence", required_argument, NULL, 'c'},
        {"iou", required_argument, NULL, 'i'},
        {"bench", required_argument, NULL, 'b'},
        {"save", required_argument, NULL, 's'},
        {"map", required_argument, NULL, 'p'},
        {"tensors", no_argument, NULL, 't'},
        MODEL_FLAGS,
    };
    Results results = {.confidence = 0.25f, .iou = -1};
    Job job = {.results = &results};
    ModelFlags chosen = {.self_checks = -1};
    const char *prefix = NULL, *map = NULL;
    int frames = 0, takes_tensors = 0;
    for (int flag; (flag = getopt_long(argc, argv, "h", FLAGS, NULL)) != -1;) {
        if (flag == 'c')
            results.confidence = (float)number("--confidence", optarg, 0, 1);
        else if (flag == 'i')
            results.iou = (float)number("--iou", optarg, 0, 1);
        else if (flag == 'b')
            frames = (int)number("--bench", optarg, 1, 1e6);
        else if (flag == 's')
            prefix = optarg;
        else if (flag == 'p')
            map = optarg;
        else if (flag == 't')
            takes_tensors = 1;
        else
            take_model_flag(&chosen, flag, USAGE);
    }
    const int has_several = !takes_tensors && argc - optind > 1;
    if (optind == argc)
        take_model_flag(&chosen, '?', USAGE);
    if (has_several && (frames || prefix || map))
        die("--bench, --save and --map take one image");

    if (takes_tensors) {
        job.tensor_count = argc - optind;
        if (!(job.tensors = calloc((size_t)job.tensor_count, sizeof *job.tensors)))
            die("out of memory");
        for (int index = 0; index < job.tensor_count; ++index)
            job.tensors[index].data = read_file(argv[optind + index], &job.tensors[index].bytes);
    } else {
        take_image(&job, argv[optind]);
    }
    job.model = results.model = open_as_asked(&MODEL_DEFINITION, &chosen, MODEL_FILE);
    results.iou = results.iou < 0 ? gf_usual_iou(job.model) : results.iou;
    choose_labels(&results);
    if (takes_tensors)
        note_input_size(&results);
    if (has_several)
        run_each(&job, argv + optind, argc - optind);
    else
        frames ? bench(&job, frames) : run(&job);
    if (prefix)
        save(job.model, prefix);
    if (map)
        write_map(&results, map);
    if (!frames && !has_several) {
        print_results(&results);
        putchar('\n');
    }
    flush_output();

    gf_close(job.model);
    for (int index = 0; index < job.tensor_count; ++index)
        free((void*)job.tensors[index].data);
    free(job.tensors);
    free(results.pixels);
    free((void*)job.frame.data);
    return 0;
}
