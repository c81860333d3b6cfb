/* What each thread did and when, for a timeline. One thread at a time. */
#ifndef FL_ENGINE_TRACE_H
#define FL_ENGINE_TRACE_H

#include "base/memory.h"
#include "base/meter.h"

/* Python reads these as rows of int64. */
typedef struct fl_span {
    int64_t thread;           /* a compute thread's index, or FL_BACKGROUND_READ */
    int64_t start_ns, end_ns; /* on the monotonic clock */
    int64_t epoch, position;  /* of the batch */
    int64_t stage_ns[FL_STAGE_COUNT];
} fl_span;

#define FL_BACKGROUND_READ (-1)

/* A zeroed struct records nothing. */
typedef struct fl_trace {
    fl_span *spans;
    size_t count, most; /* later spans are left out */
} fl_trace;

#endif
