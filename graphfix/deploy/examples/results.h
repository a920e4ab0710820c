/* Reads a finished run as its task calls for, and prints that as JSON. */
#ifndef GRAPHFIX_EXAMPLE_RESULTS_H
#define GRAPHFIX_EXAMPLE_RESULTS_H

#include "support.h"

typedef struct Results {
    gf_model* model;
    float confidence, iou;
    int width, height; /* The frame's. */
    uint8_t* pixels;   /* For a mask or a map. It grows as needed, and the caller frees it. */
    size_t capacity;
} Results;

/* What an application would ask for. */
void read_results(Results* results);
void print_results(Results* results);

/* A map of classes or a picture as PGM or PPM, or depths as PFM. */
void write_map(Results* results, const char* path);

#endif
