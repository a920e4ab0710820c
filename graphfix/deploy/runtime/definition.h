// What the generated code says about one model. The fields' order is that of the classes in definition.py.
#pragma once

#include "graphfix.h"

namespace graphfix {

// Models that share a program share one copy of the runtime, which must read them all.
constexpr int kDefinitionVersion = 7;
constexpr int kNone = -1;

template <typename T> struct List {
    const T* items;
    int count;

    const T* begin() const { return items; }
    const T* end() const { return items + count; }
    const T& operator[](int64_t index) const { return items[index]; }
};
using Numbers = List<int64_t>;

// Bytes of the model file.
struct Part {
    size_t offset, bytes;
    uint32_t crc;
};

enum class Place {
    Constants, // That part of the model file.
    Workspace,
    Port,   // A buffer of the NPU.
    Varying // Sized and placed at run time.
};

// A tensor. Everything else names one by its index in `gf_definition::values`.
struct Value {
    Place place;
    size_t offset; // For a port, the buffer's index.
    gf_type type;
    Numbers shape;
};

struct NamedValue {
    const char* name;
    int value;
};

// A recurrent input, which gets this output of the frame before.
struct State {
    int input, output;
};

class Call;

// One kernel that TVM compiled, or one operator of the runtime.
struct Step {
    void (*run)(Call&);
    Numbers inputs, outputs, attributes;
};

struct Program {
    const char* name;
    List<Step> steps;
};

enum class Fit { Letterbox, Stretch, Crop };

struct Image {
    int value;
    int width, height, channels;
    Fit fit;
    bool is_bgr;
    // A port takes round(pixel * gain + offset), channel by channel.
    List<float> gain, offset;
    // Any other value takes its elements from a table in the constants, of 256 for each channel.
    size_t table;
    bool is_planar;
    // A port may instead take the two planes of an NV12 frame, with these values of a gf_frame's.
    bool is_nv12;
    int matrix, range;
};

// An int8 NHWC tensor of the desktop runner.
struct Map {
    Place place; // Constants are in the desktop part of the file, and the workspace is the runner's own.
    size_t offset;
    int height, width, channels, zero_point;
};

// Along one axis. `spread` is the distance between inputs, which is above 1 for a transposed convolution.
struct Taps {
    int count, stride, dilation, padding, spread;
};

enum class Kind { Convolve, Depthwise, MaxPool, AveragePool, Resize, Paste, Combine, DepthToSpace };

// One operator of the desktop runner. desktop_kernels.h says which fields each kind reads.
struct Layer {
    Kind kind;
    List<Map> inputs;
    Map output;
    Taps rows, columns;
    int low, high;
    Numbers arrays; // Offsets in the desktop part of the file.
    Numbers shift;
};

// A stage as Arm's compiler left it. Offsets are in the compiled part of the file.
struct Compiled {
    const char* function; // Null if the build has none.
    size_t module, module_bytes;
    Numbers arguments; // For TVM's function.
    size_t network, network_bytes;
    Numbers input_buffers, output_buffers; // For the Driver Library.
};

// How far a healthy NPU's output may be from the sample's, in int8 steps.
struct Tolerance {
    float mean, signed_mean, percentile;
};

// The Ethos-N78 that the stages were compiled for, and the version of their commands.
struct Board {
    int tops, ple_ratio, sram_bytes, stream_major, stream_minor;
};

// An output is a score sum if each of its bytes, from -128, is `gain` times the steps by which some channels of a
// pixel of `scores` are above `floor`, added up. Both are places among the stage's outputs.
struct SumCheck {
    int output, scores, floor, gain;
    Numbers channels;
};

// The least that a score sum can be for one score so many steps above its floor. Arm does not document its rounding,
// and allows a step for each of the two layers.
constexpr int least_sum(int steps, int gain) { return (steps * gain < 255 ? steps * gain : 255) - 2 - 128; }

struct Stage {
    const char* name;
    List<Program> before; // The CPU's work that fills its inputs.
    Numbers inputs, outputs;
    Numbers samples;            // For each input and then each output, an offset in that part of the file.
    List<Tolerance> tolerances; // For each output.
    List<SumCheck> sums;
    Compiled compiled;
    List<Layer> layers;
};

// A number that follows from one byte of each pixel of a port, by a table of 256 floats in the constants.
struct Lookup {
    int port, channel; // `port` is an index in `Decoder::ports`.
    size_t table;
};

// Some bytes of each pixel of a port.
struct Span {
    int port, channel, count;
};

struct AnchorFunction {
    void (*run)(const int8_t* const* ports, const float* constants, int pixel, float* results);
    List<Span> reads;
};

// A score sum. Its port is kNone where there is none.
struct Sum {
    int port, floor, gain;
};

// Anchors that are decoded alike, one for each pixel of some ports.
struct AnchorGroup {
    int first_anchor, anchor_step, pixels;
    // No score of a pixel is above the table `ceiling` at the largest of its `scanned` bytes, which `sum` bounds.
    Span scanned;
    size_t ceiling;
    Sum sum;
    List<Span> scored; // What the next two read.
    Lookup objectness; // A factor of every score, unless its port is kNone.
    List<Lookup> classes;
    AnchorFunction box, details;
};

// For a model that lists its `count` best scores, and suppresses none. Otherwise `count` is zero.
struct Ranking {
    int count;
    bool is_multi_label;
    bool ties_go_by_best; // Whether equal scores come in the order of their anchors' best ones.
};

enum class Finish { None, Softmax, Sigmoid, ArgMax };

// A last upsampling that the library does itself. `Decoder::maps` is then what comes before it.
struct Upsampling {
    Numbers shape;    // Of that: channels, height and width. Empty if there is none.
    size_t positions; // In the constants: where each row of the map lies on it, and then each column.
    Finish finish;
};

enum class Decoding {
    None,
    ThresholdFirst, // From the NPU's bytes, by `groups`.
    Dense,          // From `boxes` [anchors, 4 and any angle], `scores` [anchors, classes] and any `details`.
    Listed,         // The same, with one score a row, `classes`, and no suppression.
    Heatmaps,       // From `maps`, with one for each joint.
    Classes,        // From `scores` [classes].
    Text,           // From `scores` [steps, classes].
    Scores,         // From `maps`, with one for each class.
    ClassNumbers,   // From `maps`, with one of class numbers.
    Depth,
    Picture // From `maps`, grey or RGB, from 0 to 255.
};

struct Decoder {
    const char *task, *name;
    Decoding decoding;
    float usual_iou;
    bool is_oriented;
    int keypoint_count;
    Numbers map_shape;   // Channels, height and width.
    bool has_background; // Whether `Scores` has a class 0 with no map,
    float background;    // and with this score.
    int blank;
    Program program; // Computes the five values below: after the head, or with `upsampling` before it.
    // An anchor's `details` are 3 numbers for each keypoint, or else a weight for each of `maps`, the mask's
    // prototypes.
    int boxes, scores, classes, details, maps;
    Numbers ports;
    List<AnchorGroup> groups;
    List<Lookup> prototypes; // In place of `maps`, where they follow from the NPU's bytes.
    Ranking ranking;
    Upsampling upsampling;
    int two_logits, difference; // In place of `maps`: a port of two, and one of the second less the first. Or kNone.

    bool has_boxes() const { return decoding >= Decoding::ThresholdFirst && decoding <= Decoding::Listed; }
    bool has_objects() const { return has_boxes() || decoding == Decoding::Heatmaps; }
    bool has_masks() const { return has_boxes() && map_shape.count; }
    int detail_count() const { return has_masks() ? int(map_shape[0]) : 3 * keypoint_count; }
};

struct ClassName {
    int id;
    const char* name;
};

} // namespace graphfix

struct gf_definition {
    int64_t version;
    size_t file_bytes;
    graphfix::Part constants, desktop, compiled, samples;
    size_t workspace_bytes, varying_bytes, desktop_bytes;
    graphfix::Numbers port_bytes;
    graphfix::List<graphfix::Value> values;
    graphfix::List<graphfix::NamedValue> inputs, outputs;
    graphfix::List<graphfix::State> states;
    graphfix::Image image;      // Its value is kNone unless the model takes frames.
    graphfix::Program quantize; // For tensors only, where a frame goes straight to a port.
    graphfix::List<graphfix::Stage> stages;
    graphfix::Program head;
    graphfix::Decoder decoder;
    graphfix::List<graphfix::ClassName> class_names;
    const char *source_sha256, *build_sha256, *driver; // As graphfix.h describes them.
    graphfix::Board board;
};
