// Errors inside the library. The C interface turns them into a status and a message.
#pragma once

#include "graphfix.h"

#include <cstdarg>
#include <cstdio>

namespace graphfix {

struct Failure {
    gf_status status = GF_OK;
    char message[1024] = "";
};

[[noreturn]] __attribute__((format(printf, 2, 3))) inline void fail(gf_status status, const char* format, ...) {
    Failure failure;
    failure.status = status;
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(failure.message, sizeof failure.message, format, arguments);
    va_end(arguments);
    throw failure;
}

// Inside a catch block: whatever was thrown, as a Failure.
Failure caught();

} // namespace graphfix
