// Reads a finished run's table of class scores: as a ranking, or step by step as a line of text.
#pragma once

#include "tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

namespace graphfix {

// The names are in the order of their numbers.
inline const char* class_name(const gf_definition& definition, int id) {
    const auto& names = definition.class_names;
    const auto is_before = [](const ClassName& entry, int wanted) { return entry.id < wanted; };
    const ClassName* found = std::lower_bound(names.begin(), names.end(), id, is_before);
    return found != names.end() && found->id == id ? found->name : nullptr;
}

class ClassReader {
  public:
    explicit ClassReader(const gf_definition& definition) : definition_(definition) {
        const Decoder& decoder = definition.decoder;
        if (decoder.decoding != Decoding::Classes && decoder.decoding != Decoding::Text)
            return;
        const auto rows = size_t(definition.values[decoder.scores].shape[0]);
        size_t longest = 0;
        for (const ClassName& entry : definition.class_names)
            longest = std::max(longest, std::strlen(entry.name));
        ranking_.reserve(rows);
        characters_.reserve(rows);
        text_.reserve(decoder.decoding == Decoding::Text ? rows * longest : 0);
    }

    const std::vector<gf_class>& rank(const Tensor& scores, int most) {
        ranking_.clear();
        for (int id = 0; id < scores.shape[0]; ++id)
            ranking_.push_back({id, std::isnan(scores.as<float>()[id]) ? 0 : scores.as<float>()[id]});
        const auto end = ranking_.begin() + std::min(ptrdiff_t(most), ptrdiff_t(ranking_.size()));
        std::partial_sort(ranking_.begin(), end, ranking_.end(), [](const gf_class& a, const gf_class& b) {
            return a.score != b.score ? a.score > b.score : a.class_id < b.class_id;
        });
        ranking_.erase(end, ranking_.end());
        return ranking_;
    }

    // The best class of each step, less repeats and blanks.
    gf_text read(const Tensor& scores) {
        characters_.clear();
        text_.clear();
        float total = 0;
        for (int64_t step = 0, last = kNone; step < scores.shape[0]; ++step) {
            const float* row = scores.as<float>() + step * scores.shape[1];
            const int64_t best = std::max_element(row, row + scores.shape[1]) - row;
            if (std::exchange(last, best) == best || best == definition_.decoder.blank)
                continue;
            characters_.push_back(int(best));
            total += row[best];
            if (const char* name = class_name(definition_, int(best)))
                text_ += name;
        }
        const int count = int(characters_.size());
        return {definition_.class_names.count ? text_.c_str() : nullptr, characters_.data(), count,
                count ? total / float(count) : 0};
    }

  private:
    const gf_definition& definition_;
    std::vector<gf_class> ranking_;
    std::vector<int> characters_;
    std::string text_;
};

} // namespace graphfix
