// The .gfm file. It holds only arrays: the generated code says where each is, and has a checksum for each part.
#pragma once

#include "definition.h"
#include "memory.h"

#include <cstdio>
#include <string>

namespace graphfix {

class ModelFile {
  public:
    ModelFile(const gf_definition& definition, const char* path);

    Memory read(const Part& part) const;

  private:
    struct Close {
        void operator()(FILE* file) const { std::fclose(file); }
    };
    std::string path_;
    std::unique_ptr<FILE, Close> file_;
};

} // namespace graphfix
