#include "results.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CLASSES = 5, WHOLE_MAP = -1 };

static int has_task(const Results* results, const char* task) {
    return gf_task(results->model) && strcmp(gf_task(results->model), task) == 0;
}

int has_map(const Results* results) {
    return has_task(results, "semantic") || has_task(results, "depth") || has_task(results, "image");
}

/* An object's mask, or the whole map, into `pixels`. */
static gf_map read_pixels(Results* results, int object) {
    gf_map map;
    for (uint8_t* pixels = NULL;; pixels = results->pixels) { /* The first call gives only the size. */
        check(object == WHOLE_MAP ? gf_read_map(results->model, pixels, results->capacity, &map)
                                  : gf_read_mask(results->model, object, pixels, results->capacity, &map));
        if (pixels)
            return map;
        if (map.bytes >= results->capacity &&
            !(results->pixels = realloc(results->pixels, results->capacity = map.bytes + 1)))
            die("out of memory");
    }
}

gf_map read_map(Results* results) { return read_pixels(results, WHOLE_MAP); }

void choose_labels(const Results* results) { check(gf_set_multi_label(results->model, results->confidence < 0.01f)); }

void note_input_size(Results* results) {
    gf_tensor input;
    check(gf_input(results->model, 0, &input));
    const int first = input.shape[1] == 3 || (input.shape[1] == 1 && input.shape[3] != 3) ? 2 : 1;
    results->height = (int)input.shape[first];
    results->width = (int)input.shape[first + 1];
}

static void start_item(const Results* results, int index) {
    fputs(!index ? "{" : results->is_one_line ? ", {" : ",\n {", stdout);
}

void read_results(Results* results) {
    const gf_object* objects;
    const gf_class* classes;
    gf_text text;
    gf_tensor output;
    int count;
    if (gf_can_detect(results->model)) {
        check(gf_detect(results->model, results->confidence, results->iou, &objects, &count));
        for (int index = 0; index < count && has_task(results, "instances"); ++index)
            read_pixels(results, index);
    } else if (has_map(results)) {
        read_map(results);
    } else if (has_task(results, "classification")) {
        check(gf_classify(results->model, MOST_CLASSES, &classes, &count));
    } else {
        check(has_task(results, "text") ? gf_read_text(results->model, &text) : gf_output(results->model, 0, &output));
    }
}

/* COCO's run lengths of the pixels with this value: down each column of the frame, starting with the others. */
static void print_mask(const Results* results, const gf_map* map, int value) {
    printf(", \"mask\": {\"size\": [%d, %d], \"counts\": [", results->height, results->width);
    long long start = 0, end = 0; /* Of the latest run inside, which may go on. */
    for (int x = 0; x < map->width; ++x)
        for (int y = 0; y < map->height; ++y) {
            const long long place = (long long)(map->left + x) * results->height + map->top + y;
            if (results->pixels[(size_t)y * (size_t)map->width + (size_t)x] != value)
                continue;
            if (end == start || place != end) {
                end == start ? printf("%lld, ", place) : printf("%lld, %lld, ", end - start, place - end);
                start = place;
            }
            end = place + 1;
        }
    const long long rest = (long long)results->width * results->height - end;
    if (end != start)
        printf(rest ? "%lld, " : "%lld]}", end - start);
    if (rest)
        printf("%lld]}", rest);
}

static void print_class(const Results* results, int index, int id) {
    start_item(results, index);
    printf("\"class\": %d", id);
    if (gf_class_name(results->model, id)) {
        fputs(", \"name\": ", stdout);
        print_string(gf_class_name(results->model, id));
    }
}

static void print_detections(Results* results) {
    const gf_object* objects;
    int count;
    check(gf_detect(results->model, results->confidence, results->iou, &objects, &count));
    putchar('[');
    for (int index = 0; index < count; ++index) {
        start_item(results, index);
        print_fields(&objects[index]);
        if (has_task(results, "oriented"))
            print_number(", \"angle\": ", objects[index].angle);
        if (has_task(results, "instances")) {
            const gf_map map = read_pixels(results, index);
            print_mask(results, &map, 1);
        }
        putchar('}');
    }
    putchar(']');
}

static void print_classes(const Results* results) {
    const gf_class* classes;
    int count;
    check(gf_classify(results->model, MOST_CLASSES, &classes, &count));
    putchar('[');
    for (int index = 0; index < count; ++index) {
        print_class(results, index, classes[index].class_id);
        print_number(", \"score\": ", classes[index].score);
        putchar('}');
    }
    putchar(']');
}

static void print_regions(Results* results) {
    const gf_map map = read_map(results);
    size_t counts[GF_UNSEEN + 1] = {0};
    for (size_t index = 0; index < map.bytes; ++index)
        ++counts[results->pixels[index]];
    putchar('[');
    for (int id = 0, printed = 0; id < GF_UNSEEN; ++id)
        if (counts[id]) {
            print_class(results, printed++, id);
            printf(", \"pixels\": %zu", counts[id]);
            print_mask(results, &map, id);
            putchar('}');
        }
    putchar(']');
}

static void print_depth(Results* results) {
    const gf_map map = read_map(results);
    const float* depths = (const void*)results->pixels;
    float least = NAN, most = NAN;
    for (size_t index = 0; index < map.bytes / sizeof *depths; ++index) {
        least = fminf(least, depths[index]);
        most = fmaxf(most, depths[index]);
    }
    const char *name = gf_decoder(results->model), *dash = strchr(name, '-');
    printf("{\"kind\": \"%.*s\"", dash ? (int)(dash - name) : 6, dash ? name : "metric");
    print_number(", \"min\": ", least);
    print_number(", \"max\": ", most);
    putchar('}');
}

static void print_line(const Results* results) {
    gf_text line;
    check(gf_read_text(results->model, &line));
    fputs(line.text ? "{\"text\": " : "{\"text\": null", stdout);
    if (line.text)
        print_string(line.text);
    fputs(", \"classes\": [", stdout);
    for (int index = 0; index < line.count; ++index)
        printf(index ? ", %d" : "%d", line.classes[index]);
    print_number("], \"score\": ", line.score);
    putchar('}');
}

static void print_shapes(const Results* results) {
    gf_model* model = results->model;
    putchar('[');
    for (int index = 0; index < gf_output_count(model); ++index) {
        gf_tensor output;
        check(gf_output(model, index, &output));
        start_item(results, index);
        printf("\"output\": ");
        print_string(output.name);
        printf(", \"shape\": [");
        for (int axis = 0; axis < output.rank; ++axis)
            printf(axis ? ", %lld" : "%lld", (long long)output.shape[axis]);
        printf("]}");
    }
    putchar(']');
}

void print_results(Results* results) {
    gf_map map;
    if (gf_can_detect(results->model)) {
        print_detections(results);
    } else if (has_task(results, "classification")) {
        print_classes(results);
    } else if (has_task(results, "semantic")) {
        print_regions(results);
    } else if (has_task(results, "depth")) {
        print_depth(results);
    } else if (has_task(results, "text")) {
        print_line(results);
    } else if (has_task(results, "image")) {
        check(gf_read_map(results->model, NULL, 0, &map));
        printf("{\"channels\": %d, \"height\": %d, \"width\": %d}", map.channels, map.height, map.width);
    } else {
        print_shapes(results);
    }
}

void write_map(Results* results, const char* path) {
    const gf_map map = read_map(results);
    const int is_float = map.type == GF_FLOAT32;
    const size_t row = map.bytes / (size_t)map.height;
    FILE* file = new_file(path);
    fprintf(file, "%s\n%d %d\n%s\n",
            is_float            ? "Pf"
            : map.channels == 3 ? "P6"
                                : "P5",
            map.width, map.height, is_float ? "-1" : "255");
    for (int y = 0; y < map.height; ++y) /* PFM starts at the bottom. */
        fwrite(results->pixels + row * (size_t)(is_float ? map.height - 1 - y : y), 1, row, file);
    close_new_file(file, path);
}
