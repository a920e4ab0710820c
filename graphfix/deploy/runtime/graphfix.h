/* Runs a graphfix build, from a camera frame to its outputs or its task's results.
 *
 * A model is for one thread at a time; different models are independent. The library allocates when it opens or
 * checks a model or imports a buffer, and not for a frame.
 */
#ifndef GRAPHFIX_H
#define GRAPHFIX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GF_MAX_RANK 8
#define GF_MAX_FRAME_SIDE 32768
#define GF_MAX_OBJECTS 300
#define GF_MAX_RUNS_IN_FLIGHT 16
#define GF_UNSEEN 255 /* The class of a pixel that the model did not see. */

typedef enum gf_status {
    GF_OK = 0,
    GF_ERROR_ARGUMENT = 1,    /* A null pointer, or a frame or tensor that does not fit. */
    GF_ERROR_FILE = 2,        /* The model file is missing, damaged or for another model. */
    GF_ERROR_MEMORY = 3,      /* Memory or threads ran out. */
    GF_ERROR_NPU = 4,         /* The NPU's runtime failed. */
    GF_ERROR_SELF_CHECK = 5,  /* The NPU did not give the stored outputs. */
    GF_ERROR_ORDER = 6,       /* Calls came in the wrong order. */
    GF_ERROR_UNSUPPORTED = 7, /* The model or the processor cannot do this. */
    GF_ERROR_MODEL = 8        /* An operator of the model failed on these values. */
} gf_status;

/* The numbers are ONNX's. */
typedef enum gf_type {
    GF_FLOAT32 = 1,
    GF_UINT8 = 2,
    GF_INT8 = 3,
    GF_UINT16 = 4,
    GF_INT16 = 5,
    GF_INT32 = 6,
    GF_INT64 = 7,
    GF_BOOL = 9,
    GF_FLOAT16 = 10,
    GF_FLOAT64 = 11
} gf_type;

/* Eight bits a sample. */
typedef enum gf_format {
    GF_RGB = 0,
    GF_BGR = 1,
    GF_GREY = 2,
    GF_NV12 = 3, /* A plane of Y, and one with U and V for each 2x2 pixels. */
    GF_NV21 = 4, /* The same, with V first. */
    GF_YUYV = 5, /* Four bytes for each two pixels. A row of odd width still ends in all four. */
    GF_UYVY = 6
} gf_format;

typedef enum gf_matrix { GF_BT601 = 0, GF_BT709 = 1 } gf_matrix;

/* Video range has Y from 16 to 235, and U and V from 16 to 240. */
typedef enum gf_range { GF_VIDEO_RANGE = 0, GF_FULL_RANGE = 1 } gf_range;

/* Fields that are left zero take their defaults. */
typedef struct gf_frame {
    int format; /* A gf_format. */
    int width, height;
    const uint8_t* data;
    size_t stride;         /* Bytes from one row to the next. Default: no gap. */
    const uint8_t* chroma; /* The second plane of NV12 or NV21. Default: right after the first. */
    size_t chroma_stride;  /* Default: `stride`, or the row's size if that is more. */
    /* x1, y1, x2, y2: the part to centre in the model's input, as large as fits. Default: the whole frame, placed as
     * the calibration images were. */
    const float* region;
    int matrix, range; /* For the YUV formats, a gf_matrix and a gf_range. */
} gf_frame;

/* An input or output of the source model, in its own layout. */
typedef struct gf_tensor {
    const char* name;
    gf_type type;
    int rank;
    int64_t shape[GF_MAX_RANK];
    const void* data;
    size_t bytes;
} gf_tensor;

typedef struct gf_keypoint {
    float x, y, confidence;
} gf_keypoint;

/* Positions are in the frame's pixels. After a run on tensors, they are in the input's. */
typedef struct gf_object {
    float box[4]; /* x1, y1, x2, y2 */
    float score;
    int class_id;
    int keypoint_count;
    float angle; /* An oriented box is turned by so many radians about its centre, clockwise, and is not clipped. */
    const gf_keypoint* keypoints;
} gf_object;

typedef struct gf_class {
    int class_id;
    float score;
} gf_class;

typedef struct gf_text {
    const char* text;   /* UTF-8, or null if the model does not name its characters. */
    const int* classes; /* One for each character. */
    int count;
    float score;
} gf_text;

/* A rectangle of the frame's pixels, row by row with no gaps. */
typedef struct gf_map {
    int left, top, width, height, channels;
    gf_type type;
    size_t bytes;
} gf_map;

typedef struct gf_timing {
    const char* step;
    double milliseconds;
    uint64_t cycles; /* Of an NPU stage, as its firmware counted them. Zero but with the driver's runner, from 23.08. */
} gf_timing;

/* Fields that are left zero take their defaults. The desktop runner ignores the last two, and TVM's refuses them. */
typedef struct gf_options {
    int runs_in_flight; /* The most. Each has buffers of its own. Default: 2. */
    const char* device; /* Default: the Driver Library's own, such as "/dev/ethosn0". */
    int timeout_ms;     /* A stage that has run for longer is stopped, and is an error. Default: 60 s. */
} gf_options;

typedef struct gf_definition gf_definition;
typedef struct gf_model gf_model;

#pragma GCC visibility push(default)

/* Why this thread's last failed call failed. */
const char* gf_last_error(void);

/* What computes the NPU stages in this program: "desktop", "tvm" or "driver". */
const char* gf_runner(void);

/* `path` names the .gfm file that was deployed with `definition`. On failure, `*model` is null. */
gf_status gf_open(const gf_definition* definition, const char* path, gf_model** model);
gf_status gf_open_with(const gf_definition* definition, const char* path, const gf_options* options, gf_model** model);

/* Waits for any frames in flight. Takes null too. */
void gf_close(gf_model* model);

/* Runs each NPU stage on a stored sample, and compares the outputs with the simulated ones. */
gf_status gf_self_check(gf_model* model);

/* Each starts a run and finishes it. `inputs` are in the model's order, and only their `data` and `bytes` are read. */
gf_status gf_run_frame(gf_model* model, const gf_frame* frame);
gf_status gf_run_tensors(gf_model* model, const gf_tensor* inputs, int count);

/* Each starts a run, and returns once the caller's memory is free to be used again. */
gf_status gf_submit_frame(gf_model* model, const gf_frame* frame);
gf_status gf_submit_tensors(gf_model* model, const gf_tensor* inputs, int count);

/* For a build with --camera nv12. The dma-buf holds a frame of the model's size and colours, with no gap between its
 * rows or its planes. Import each of the camera's buffers once: the handle is good until gf_close. */
gf_status gf_import_frame(gf_model* model, int dma_buf, int* handle);
/* As gf_run_frame and gf_submit_frame, but the camera must not write to the buffer until the run has finished. */
gf_status gf_run_imported(gf_model* model, int handle);
gf_status gf_submit_imported(gf_model* model, int handle);

/* A recurrent model's frames each get the state that the frame before left, and so take turns, and must be of one
 * camera. This sets the state to zeros, as it is at first. A run on tensors takes its state from them, and leaves none.
 */
gf_status gf_reset_state(gf_model* model);

/* Finishes the oldest run in flight. */
gf_status gf_wait(gf_model* model);

/* Runs that start from now on carry this number, such as their camera's. */
gf_status gf_set_tag(gf_model* model, uint64_t tag);
/* That of the run which finished last, even if it failed. */
uint64_t gf_tag(const gf_model* model);

/* These read the run that finished last. They, and the pointers that they give, are good until the next call
 * that starts or finishes a run, or gf_self_check. Each also replaces what it gave before. */
gf_status gf_output(gf_model* model, int index, gf_tensor* output);
/* The objects that score above `confidence`, best first. Of two in one class that overlap by more than `iou`, the
 * better stays, unless the model chooses its objects itself. */
gf_status gf_detect(gf_model* model, float confidence, float iou, const gf_object** objects, int* count);
/* The mask of an object that gf_detect gave, over its box: 1 inside and 0 outside. It goes to your memory, of which
 * the frame's width times its height is always enough. With null `pixels`, it only fills in `map`. */
gf_status gf_read_mask(gf_model* model, int object, uint8_t* pixels, size_t capacity, gf_map* map);
/* Likewise for the whole frame. Each pixel is a class, a float depth, or grey or RGB bytes. Where the model did not see
 * the frame, it is GF_UNSEEN, NaN or black. A picture is as much larger than the frame as the model enlarges. */
gf_status gf_read_map(gf_model* model, void* pixels, size_t capacity, gf_map* map);
/* A classifier's best `most` classes, best first, with their probabilities. */
gf_status gf_classify(gf_model* model, int most, const gf_class** classes, int* count);
gf_status gf_read_text(gf_model* model, gf_text* text);
/* A step that has not been needed for this run took zero. */
gf_status gf_timings(gf_model* model, const gf_timing** timings, int* count);

/* Whether gf_detect may give several classes for one anchor, as it does at first, or only the best. */
gf_status gf_set_multi_label(gf_model* model, int is_on);

/* These describe the model. For a null one, they give zero, null or an error. */
int gf_input_count(const gf_model* model);
int gf_output_count(const gf_model* model);
int gf_state_count(const gf_model* model);                              /* Of the inputs, how many are recurrent. */
gf_status gf_input(const gf_model* model, int index, gf_tensor* input); /* With null `data`. */
int gf_can_detect(const gf_model* model);
/* "detection", "keypoints", "instances", "oriented", "semantic", "classification", "depth", "image" or "text". */
const char* gf_task(const gf_model* model);
const char* gf_decoder(const gf_model* model);
float gf_usual_iou(const gf_model* model);                      /* The one that graphfix scores with. */
const char* gf_class_name(const gf_model* model, int class_id); /* UTF-8, or null if it has none. */

/* These say where the model came from, or give null if its build does not say. */
const char* gf_source_sha256(const gf_model* model);  /* Of the ONNX file. */
const char* gf_build_sha256(const gf_model* model);   /* Of the build's manifest.json, which has those of its files. */
const char* gf_driver_release(const gf_model* model); /* The driver stack that compiled its NPU stages. */

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
