/* Files and JSON for the examples. On an error, each prints a message and exits with status 1. */
#ifndef GRAPHFIX_EXAMPLE_SUPPORT_H
#define GRAPHFIX_EXAMPLE_SUPPORT_H

#include MODEL_HEADER

#include <stdio.h>

__attribute__((noreturn, format(printf, 1, 2))) void die(const char* format, ...);
void check(gf_status status);

double number(const char* flag, const char* text, double low, double high);

/* The flags that say how to open the model. They end a program's own list and its usage. */
typedef struct ModelFlags {
    const char* path;
    gf_options options;
    int self_checks; /* Below zero, unless the runner is the desktop's. */
} ModelFlags;

/* clang-format off */
#define MODEL_FLAGS \
    {"model", required_argument, NULL, 'M'}, {"device", required_argument, NULL, 'D'}, \
    {"timeout", required_argument, NULL, 'T'}, {"self-check", no_argument, NULL, 'Y'}, \
    {"no-self-check", no_argument, NULL, 'N'}, {"help", no_argument, NULL, 'h'}, {NULL, 0, NULL, 0}
#define MODEL_USAGE \
    "  --model FILE      the model file (default: " MODEL_FILE " beside this program)\n" \
    "  --device NODE     the NPU (default: the driver's own, such as /dev/ethosn0)\n" \
    "  --timeout S       stop a stage that runs for so many seconds (default: 60)\n" \
    "  --self-check      check the NPU on a stored sample first; the default but for the desktop runner\n" \
    "  --no-self-check   do not\n"
/* clang-format on */

/* For any other flag, it prints `usage` and exits. */
void take_model_flag(ModelFlags* chosen, int flag, const char* usage);

/* Each opens the path, or else the file `name` in this program's folder. */
gf_model* open_as_asked(const gf_definition* definition, const ModelFlags* chosen, const char* name);
gf_model* open_model(const gf_definition* definition, const char* path, const char* name);

/* The caller frees what these return, and the frame's `data`. */
uint8_t* read_file(const char* path, size_t* bytes);
gf_frame read_ppm(const char* path); /* Binary PPM or PGM, with eight bits a sample. */

/* A file that exists is refused, and one that cannot be written whole is removed. */
FILE* new_file(const char* path);
void close_new_file(FILE* file, const char* path);

void print_string(const char* text);
void print_number(const char* before, float number);
void print_fields(const gf_object* object); /* Its box, class, score and keypoints, with no braces. */
void print_objects(const gf_object* objects, int count);

/* Says so if the output could not be written. */
void flush_output(void);

#endif
