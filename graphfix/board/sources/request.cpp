#include "request.h"

#include <algorithm>
#include <cstdlib>
#include <unistd.h>

bool Request::read(unsigned patience) {
    line_.clear();
    position_ = 0;
    for (int character = 0; character != '\n' || line_.empty();) {
        alarm(patience);
        if ((character = getchar()) == EOF)
            return false;
        if (character != '\n')
            line_ += char(character);
    }
    id_ = word();
    verb = word();
    payload.resize(size_t(number()));
    for (size_t done = 0, count; done < payload.size(); done += count) {
        alarm(patience);
        if (!(count = fread(&payload[done], 1, std::min(payload.size() - done, size_t(1) << 16), stdin)))
            die("the requests are cut short");
    }
    alarm(0);
    return true;
}

std::string Request::word() {
    if (position_ >= line_.size())
        die("a request is damaged");
    const size_t start = position_;
    position_ = std::min(line_.find(' ', start), line_.size()) + 1;
    return line_.substr(start, position_ - 1 - start);
}

double Request::number() { return std::strtod(word().c_str(), nullptr); }

std::vector<int64_t> Request::list() {
    std::vector<int64_t> numbers(static_cast<size_t>(number()));
    for (int64_t& each : numbers)
        each = int64_t(number());
    return numbers;
}

void Request::start_reply() const { printf("\n@graphfix %s {", id_.c_str()); }

void Request::end_reply(const void* content, size_t bytes) const {
    printf("\"bytes\": %zu}\n", bytes);
    if (bytes)
        fwrite(content, 1, bytes, stdout);
    flush_output();
}

Input::Input(Request& request, gf_model* model) : content_(std::move(request.payload)) {
    if (request.word() == "frame") {
        for (int* field : {&frame_.format, &frame_.width, &frame_.height, &frame_.matrix, &frame_.range})
            *field = int(request.number());
        region_.resize(size_t(request.number()));
        for (float& side : region_)
            side = float(request.number());
        return;
    }
    size_t offset = 0;
    for (int index = 0; index < gf_input_count(model); ++index) {
        check(gf_input(model, index, &tensors_.emplace_back()));
        tensors_.back().data = content_.data() + offset;
        offset += tensors_.back().bytes;
    }
    if (offset != content_.size())
        die("the model's inputs take %zu bytes, not %zu", offset, content_.size());
}

gf_frame Input::frame() const {
    gf_frame whole = frame_;
    whole.data = content_.data();
    whole.region = region_.empty() ? nullptr : region_.data();
    return whole;
}

void Input::run(Results& results) const {
    const gf_frame whole = frame();
    results.width = whole.width;
    results.height = whole.height;
    if (tensors_.empty())
        return check(gf_run_frame(results.model, &whole));
    note_input_size(&results);
    check(gf_run_tensors(results.model, tensors_.data(), int(tensors_.size())));
}

void Input::submit(gf_model* model) const {
    const gf_frame whole = frame();
    check(tensors_.empty() ? gf_submit_frame(model, &whole)
                           : gf_submit_tensors(model, tensors_.data(), int(tensors_.size())));
}
