/* Reads a finished run as its task calls for, and prints that as JSON. */
#ifndef GRAPHFIX_EXAMPLE_RESULTS_H
#define GRAPHFIX_EXAMPLE_RESULTS_H

#include "support.h"

typedef struct Results {
    gf_model* model;
    float confidence, iou;
    int width, height; /* The frame's. */
    int is_one_line;   /* Otherwise each object has a line. */
    uint8_t* pixels;   /* For a mask or a map. It grows as needed, and the caller frees it. */
    size_t capacity;
} Results;

/* Several classes for an anchor only at a low confidence, as `graphfix eval` and `predict` have it. */
void choose_labels(const Results* results);

/* What an application would ask for. */
void read_results(Results* results);
void print_results(Results* results); /* With no line end. */

int has_map(const Results* results);
gf_map read_map(Results* results);      /* Into `pixels`. */
void note_input_size(Results* results); /* For a run on tensors, whose positions are in the image input's pixels. */

/* A map of classes or a picture as PGM or PPM, or depths as PFM. */
void write_map(Results* results, const char* path);

#endif
