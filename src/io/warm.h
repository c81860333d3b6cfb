/* What `feedline cache warm` does. Any thread. It can be interrupted. */
#ifndef FL_IO_WARM_H
#define FL_IO_WARM_H

#include "base/error.h"

typedef struct fl_warming {
    int64_t objects, total_bytes;
} fl_warming;

/* Reads an object through the cache, or if there is none, all that lie under the folder of
 * that name. `progress` gets the bytes so far, on the calling thread. It adds to *out. */
fl_status fl_cache_warm(const char *uri, fl_progress_fn progress, void *user, fl_warming *out,
                        fl_error *err);

#endif
