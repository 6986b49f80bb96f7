// Error text for od_last_error. Include from exactly one source file of each library.
#pragma once

#include <cstdarg>
#include <cstdio>

#include "opdoctor.h"

namespace {

thread_local char error_text[512];

__attribute__((format(printf, 2, 3))) int fail(od_status status, const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error_text, sizeof error_text, format, arguments);
    va_end(arguments);
    return status;
}

}  // namespace

const char* od_last_error(void) { return error_text; }
