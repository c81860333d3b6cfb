/* The memory of batches. A buffer is used again only after its last owner has released it, and may
 * outlive the pool's own owner. Any thread. The allocator is never called with a lock held. */
#ifndef FL_DATA_POOL_H
#define FL_DATA_POOL_H

#include "base/memory.h"

#include <feedline/feedline.h>

/* From here on, a buffer will have left the cache by the time that the consumer reads it. */
#define FL_LARGE_BUFFER_BYTES ((size_t)8 << 20)

typedef struct fl_pool fl_pool;

typedef struct fl_buffer {
    fl_refs refs;
    uint8_t *data;
    size_t capacity_bytes;
    fl_pool *pool;
    struct fl_buffer *next; /* while it is idle */
} fl_buffer;

/* With no allocator, it uses ordinary memory. NULL if memory ran out; `done` is then not called. */
fl_pool *fl_pool_create(const fl_allocator *allocator);
/* Keeps no more than this many bytes idle. It starts at 0. */
void fl_pool_keep(fl_pool *pool, size_t idle_bytes);
/* The bytes of all buffers, in use or idle. */
size_t fl_pool_bytes(fl_pool *pool);
fl_pool *fl_pool_retain(fl_pool *pool);
/* Also stops it from keeping buffers. Takes NULL. */
void fl_pool_release(fl_pool *pool);

/* NULL if memory ran out. */
fl_buffer *fl_pool_take(fl_pool *pool, size_t size_bytes);
/* Takes NULL. */
void fl_buffer_release(fl_buffer *buffer);

#endif
