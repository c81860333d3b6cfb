/* What `feedline cache` does. Any thread. Both calls can be interrupted. */
#ifndef FL_IO_UPKEEP_H
#define FL_IO_UPKEEP_H

#include "base/error.h"

typedef struct fl_kind_usage {
    char name[256];                  /* of the sub-folder, such as "listings-v1" */
    uint64_t file_count, size_bytes; /* the latter on disk */
    int os_error;                    /* of a file that could not be deleted, or 0 */
} fl_kind_usage;

/* Counts Feedline's files in each sub-folder of `root`, or if `kind` is not NULL, in those of that
 * kind at any version. If `clears`, it deletes them. *out is yours, for fl_free(). */
fl_status fl_cache_survey(const char *root, const char *kind, bool clears, fl_kind_usage **out,
                          size_t *count, fl_error *err);

typedef struct fl_warming {
    int64_t objects, total_bytes;
} fl_warming;

/* Reads an object through the cache, or if there is none, all that lie under the folder of
 * that name. `progress` gets the bytes so far, on the calling thread. It adds to *out. */
fl_status fl_cache_warm(const char *uri, fl_progress_fn progress, void *user, fl_warming *out,
                        fl_error *err);

#endif
