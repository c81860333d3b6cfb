/* Reports to the caller's fl_progress_fn, at a rate that suits a person. The calling thread only.
 */
#ifndef FL_SOURCES_PROGRESS_H
#define FL_SOURCES_PROGRESS_H

#include "base/error.h"
#include "base/thread.h"

#define FL_PROGRESS_INTERVAL_NS (50 * FL_NS_PER_MS)

typedef struct fl_progress {
    fl_progress_fn report; /* or NULL */
    void *user;
    int64_t due_ns; /* 0 at first, so that the first call reports */
} fl_progress;

static inline fl_status fl_progress_report(fl_progress *progress, int64_t rows, fl_error *err) {
    if (!progress->report || fl_now_ns() < progress->due_ns)
        return FL_OK;
    if (!progress->report(progress->user, rows))
        return fl_fail(err, FL_ERR_INTERRUPTED, "indexing was interrupted");
    progress->due_ns = fl_now_ns() + FL_PROGRESS_INTERVAL_NS;
    return FL_OK;
}

/* Reports the total, due or not. */
static inline fl_status fl_progress_finish(fl_progress *progress, int64_t rows, fl_error *err) {
    progress->due_ns = 0;
    return fl_progress_report(progress, rows, err);
}

#endif
