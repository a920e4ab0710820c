#define _POSIX_C_SOURCE 200809L
#include "support.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void die(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    fflush(stdout); /* The results of earlier images. */
    _exit(1);
}

void check(gf_status status) {
    if (status != GF_OK)
        die("%s", gf_last_error());
}

double number(const char* flag, const char* text, double low, double high) {
    char* end;
    const double value = strtod(text, &end);
    if (end == text || *end || !(value >= low && value <= high))
        die("%s takes a number from %g to %g, not '%s'", flag, low, high, text);
    return value;
}

void take_model_flag(ModelFlags* chosen, int flag, const char* usage) {
    if (flag == 'M')
        chosen->path = optarg;
    else if (flag == 'D')
        chosen->options.device = optarg;
    else if (flag == 'T')
        chosen->options.timeout_ms = (int)(1000 * number("--timeout", optarg, 0.001, 2e6) + 0.5);
    else if (flag == 'Y' || flag == 'N')
        chosen->self_checks = flag == 'Y';
    else {
        fputs(usage, flag == 'h' ? stdout : stderr);
        exit(flag == 'h' ? 0 : 2);
    }
}

gf_model* open_as_asked(const gf_definition* definition, const ModelFlags* chosen, const char* name) {
    char beside[8192] = "";
    if (!chosen->path) {
        if (readlink("/proc/self/exe", beside, sizeof beside - strlen(name) - 1) < 0)
            die("cannot find this program's folder: %s", strerror(errno));
        strcpy(strrchr(beside, '/') + 1, name);
    }
    gf_model* model;
    check(gf_open_with(definition, chosen->path ? chosen->path : beside, &chosen->options, &model));
    if (chosen->self_checks < 0 ? strcmp(gf_runner(), "desktop") != 0 : chosen->self_checks) {
        const gf_status status = gf_self_check(model);
        if (status == GF_ERROR_SELF_CHECK)
            die("%s; `graphfix board` can find the layer", gf_last_error());
        check(status);
    }
    return model;
}

gf_model* open_model(const gf_definition* definition, const char* path, const char* name) {
    return open_as_asked(definition, &(ModelFlags){.path = path}, name);
}

static FILE* open_file(const char* path) {
    FILE* file = fopen(path, "rb");
    if (!file)
        die("cannot read %s: %s", path, strerror(errno));
    return file;
}

static uint8_t* read_bytes(FILE* file, const char* path, size_t bytes) {
    uint8_t* data = malloc(bytes ? bytes : 1);
    if (!data)
        die("%s is too large for this memory", path);
    if (fread(data, 1, bytes, file) != bytes)
        die("%s is cut short", path);
    fclose(file);
    return data;
}

uint8_t* read_file(const char* path, size_t* bytes) {
    FILE* file = open_file(path);
    const long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    if (size < 0 || size > INT32_MAX)
        die("%s is not a file of under 2 GB", path);
    rewind(file);
    return read_bytes(file, path, *bytes = (size_t)size);
}

/* A comment in the header counts as the end of its line. */
static int header_character(FILE* file) {
    int character = fgetc(file);
    if (character == '#')
        while (character != '\n' && character != '\r' && character != EOF)
            character = fgetc(file);
    return character;
}

/* It takes the one white space after the number too. */
static int header_number(FILE* file, const char* path) {
    int character, number = 0;
    while (isspace(character = header_character(file)))
        continue;
    for (; isdigit(character) && number < 1000000; character = header_character(file))
        number = number * 10 + (character - '0');
    if (!isspace(character))
        die("the header of %s is damaged", path);
    return number;
}

gf_frame read_ppm(const char* path) {
    FILE* file = open_file(path);
    char magic[2];
    if (fread(magic, 1, 2, file) != 2 || magic[0] != 'P' || (magic[1] != '5' && magic[1] != '6'))
        die("%s is not a binary PPM or PGM image", path);
    gf_frame frame = {.format = magic[1] == '6' ? GF_RGB : GF_GREY};
    frame.width = header_number(file, path);
    frame.height = header_number(file, path);
    if (frame.width > GF_MAX_FRAME_SIDE || frame.height > GF_MAX_FRAME_SIDE)
        die("%s is %dx%d; the limit is %d a side", path, frame.width, frame.height, GF_MAX_FRAME_SIDE);
    const int white = header_number(file, path);
    if (white != 255)
        die("%s has samples up to %d; save it with eight bits, up to 255", path, white);
    frame.data = read_bytes(file, path, (size_t)frame.width * (size_t)frame.height * (frame.format == GF_RGB ? 3 : 1));
    return frame;
}

void print_string(const char* text) {
    putchar('"');
    for (const unsigned char* at = (const unsigned char*)text; *at; ++at)
        printf(*at < ' ' || *at == '"' || *at == '\\' || *at == 127 ? "\\u%04x" : "%c", *at);
    putchar('"');
}

/* JSON has no infinity and no NaN. */
void print_number(const char* before, float number) {
    fputs(before, stdout);
    isfinite(number) ? printf("%.7g", (double)number) : printf("null");
}

void print_fields(const gf_object* object) {
    for (int side = 0; side < 4; ++side)
        print_number(side ? ", " : "\"box\": [", object->box[side]);
    printf("], \"class\": %d", object->class_id);
    print_number(", \"score\": ", object->score);
    for (int joint = 0; joint < object->keypoint_count; ++joint) {
        print_number(joint ? "], [" : ", \"keypoints\": [[", object->keypoints[joint].x);
        print_number(", ", object->keypoints[joint].y);
        print_number(", ", object->keypoints[joint].confidence);
    }
    fputs(object->keypoint_count ? "]]" : "", stdout);
}

void print_objects(const gf_object* objects, int count) {
    putchar('[');
    for (int index = 0; index < count; ++index) {
        fputs(index ? ",\n {" : "{", stdout);
        print_fields(&objects[index]);
        putchar('}');
    }
    puts("]");
}

FILE* new_file(const char* path) {
    FILE* file = fopen(path, "wbx");
    if (!file)
        die("cannot make %s: %s", path, strerror(errno));
    return file;
}

void close_new_file(FILE* file, const char* path) {
    if (ferror(file) || fclose(file) != 0) {
        const int cause = errno;
        remove(path);
        die("cannot write %s: %s", path, strerror(cause));
    }
}

void flush_output(void) {
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot write the output: %s", strerror(errno));
}
