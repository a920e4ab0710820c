// An open model, and the order of its runs.
#pragma once

#include "classes.h"
#include "frame.h"
#include "maps.h"
#include "objects.h"
#include "worker.h"

#include <optional>

struct gf_model {
  public:
    gf_model(const gf_definition& described, const char* path, const gf_options& options);

    int import_frame(int dma_buf);
    // Each of the three fills the input of a new run, which `finish` or `submit` then takes on.
    void take_frame(const gf_frame* frame);
    void take_imported(int handle);
    void take_tensors(const gf_tensor* inputs, int count);
    void require_idle() const;
    void finish();
    void submit();
    void wait();
    void reset_state();

    const graphfix::Tensor& output(int index);
    const std::vector<gf_object>& detect(float confidence, float iou);
    void read_mask(int object, uint8_t* pixels, size_t capacity, gf_map& map);
    void read_map(void* pixels, size_t capacity, gf_map& map);
    const std::vector<gf_class>& classify(int most);
    gf_text read_text();
    const std::vector<gf_timing>& timings() { return finished().timings; }
    void self_check();

    const gf_definition& definition;
    bool is_multi_label = true;
    uint64_t next_tag = 0, finished_tag = 0;

  private:
    struct Run {
        explicit Run(gf_model& model);

        graphfix::Values values;
        graphfix::Placement placement{};
        std::vector<gf_timing> timings;
        size_t head_timing;
        uint64_t tag = 0;
        bool carries_state = false, has_outputs = false, has_decoded = false, has_objects = false;
        graphfix::Worker worker; // Last, so that it stops first.
    };

    Run& next() { return *runs_[(oldest_ + in_flight_) % runs_.size()]; }
    Run& begin();
    Run& finished() const;
    void run_stages(Run& run);
    void leave_state(Run& run);
    void run_head(Run& run);
    void run_once(Run& run, const graphfix::Program& program, bool& is_done);
    Run& for_task(bool is_its_task, const char* noun) const;
    template <typename Read> auto decoded(Run& run, bool needs_program, size_t step, Read read) -> decltype(read());

    graphfix::ModelFile file_;
    graphfix::Memory constants_;
    std::unique_ptr<graphfix::Npu> npu_;
    std::vector<std::unique_ptr<graphfix::NpuBuffer>> imported_;
    std::optional<graphfix::FrameWriter> frames_;
    graphfix::ObjectFinder finder_;
    graphfix::MapReader maps_;
    graphfix::ClassReader classes_;
    std::vector<std::vector<uint8_t>> states_;
    std::vector<std::unique_ptr<Run>> runs_;
    size_t oldest_ = 0, in_flight_ = 0;
    Run* finished_ = nullptr;
};
