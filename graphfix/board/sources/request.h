// What gf_board is asked, and how it answers. protocol.py describes both.
#pragma once

extern "C" {
#include "results.h"
}

#include <string>
#include <vector>

class Request {
  public:
    // False at the end of the input. With `patience`, the program ends if nothing comes for so many seconds.
    bool read(unsigned patience);

    std::string word();
    double number();
    std::vector<int64_t> list(); // A count, and so many numbers.

    // The fields of a JSON object are printed between the two.
    void start_reply() const;
    void end_reply(const void* content = nullptr, size_t bytes = 0) const;

    std::string verb;
    std::vector<uint8_t> payload;

  private:
    std::string id_, line_;
    size_t position_ = 0;
};

// A frame, or the model's input tensors.
class Input {
  public:
    Input(Request& request, gf_model* model);

    void run(Results& results) const;
    void submit(gf_model* model) const;

  private:
    gf_frame frame() const;

    std::vector<uint8_t> content_;
    gf_frame frame_{};
    std::vector<float> region_;
    std::vector<gf_tensor> tensors_;
};

// Each answers the request of its name.
void answer_time(Request& request, Results& results, const std::vector<Input>& inputs, int in_flight);
void answer_memory(Request& request, const gf_options& options);
void answer_network(Request& request, const gf_options& options);
