/* Files and JSON for the examples. On an error, each prints a message and exits with status 1. */
#ifndef GRAPHFIX_EXAMPLE_SUPPORT_H
#define GRAPHFIX_EXAMPLE_SUPPORT_H

#include MODEL_HEADER

#include <stdio.h>

__attribute__((noreturn, format(printf, 1, 2))) void die(const char* format, ...);
void check(gf_status status);

/* Opens `path`, or else the file `name` in this program's folder. */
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
