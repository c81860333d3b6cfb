/* Bytes that lie in storage, and what each kind of storage does with them. */
#ifndef FL_DATA_EXTENT_H
#define FL_DATA_EXTENT_H

#include "base/arena.h"
#include "base/io_pool.h"
#include "base/meter.h"

#define FL_WHOLE_OBJECT UINT64_MAX
/* The most bytes that one field may take in storage. */
#define FL_MAX_EXTENT_BYTES ((uint64_t)2 << 30)

/* One version of a file, a folder or an object: the one way to tell whether it has changed. */
typedef struct fl_revision {
    uint64_t size_bytes;
    uint64_t tag; /* a hash of its ETag or its time of change, never 0; 0 if it is not known */
} fl_revision;

static inline bool fl_revision_equals(fl_revision a, fl_revision b) {
    return a.size_bytes == b.size_bytes && a.tag == b.tag;
}

/* With no data if memory ran out. */
static inline fl_bytes fl_revision_as_bytes(fl_revision revision, fl_arena *arena) {
    return (fl_bytes){(const uint8_t *)fl_arena_copy(arena, &revision, sizeof revision),
                      sizeof revision};
}

typedef struct fl_extent {
    const char *uri;
    uint64_t offset;
    uint64_t size_bytes;  /* or FL_WHOLE_OBJECT */
    fl_revision revision; /* if it is known, a read of any other is FL_ERR_CHANGED */
    bool is_sequential;   /* the bytes around these will be wanted soon */
    /* With a size of 0: a read gives the bytes of the object's fl_revision. That of a pipe has no
     * tag. */
    bool gives_revision;
} fl_extent;

/* A task that reads, and takes no thread while it waits for the network. */
typedef struct fl_async {
    fl_task task;
    void *read; /* the store's own, while a read is under way; otherwise NULL */
} fl_async;

typedef enum fl_store_event {
    FL_FETCHER_OPENED,
    FL_FETCHER_STOPPED, /* the `stop` of its tasks was set, so their reads should end now */
    FL_FETCHER_CLOSED
} fl_store_event;

typedef struct fl_store_ops {
    /* Reads the extent into `arena`. Unless `may_wait`, it returns FL_PENDING instead of waiting
     * for a disk or a network. */
    fl_status (*read)(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                      fl_io *io, fl_error *err);
    fl_status (*stat)(const char *uri, fl_revision *out, fl_error *err);
    void (*prefetch)(const fl_extent *extent); /* may be NULL, as may the rest */
    /* As `read`, but after FL_PENDING it must be called again with the same extent. If `may_wait`
     * was set, the store submits the task for that, perhaps before this call has returned. */
    fl_status (*read_async)(const fl_extent *extent, bool may_wait, fl_async *async,
                            fl_arena *arena, fl_bytes *out, fl_io *io, fl_error *err);
    void (*notify)(fl_store_event event);
} fl_store_ops;

#endif
