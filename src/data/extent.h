/* Bytes that lie in storage, and what each kind of storage does with them. */
#ifndef FL_DATA_EXTENT_H
#define FL_DATA_EXTENT_H

#include "base/arena.h"
#include "base/error.h"
#include "base/meter.h"

#define FL_WHOLE_OBJECT UINT64_MAX
/* The most bytes that one field may take in storage. */
#define FL_MAX_EXTENT_BYTES ((uint64_t)2 << 30)

/* One version of a file or an object. */
typedef struct fl_revision {
    uint64_t size_bytes;
    uint64_t tag; /* a hash of its ETag or its time of change, never 0; 0 if it is not known */
} fl_revision;

typedef struct fl_extent {
    const char *uri;
    uint64_t offset;
    uint64_t size_bytes;  /* or FL_WHOLE_OBJECT */
    fl_revision revision; /* if it is known, a read of any other is FL_ERR_CHANGED */
    bool is_sequential;   /* the bytes around these will be wanted soon */
} fl_extent;

typedef struct fl_store_ops {
    /* Reads the extent into `arena`. Unless `may_wait`, it returns FL_PENDING instead of waiting
     * for a disk or a network. */
    fl_status (*read)(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                      fl_io *io, fl_error *err);
    fl_status (*stat)(const char *uri, fl_revision *out, fl_error *err);
    void (*prefetch)(const fl_extent *extent); /* may be NULL */
} fl_store_ops;

#endif
