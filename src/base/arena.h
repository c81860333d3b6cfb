/* Scratch memory that is handed out by moving a pointer, and taken back all at once.
 * A zeroed struct is an empty arena. One thread at a time. */
#ifndef FL_BASE_ARENA_H
#define FL_BASE_ARENA_H

#include "base/memory.h"

typedef struct fl_arena {
    struct fl_arena_chunk *chunk;
    size_t used_bytes; /* of the newest chunk */
    size_t wanted_bytes;
} fl_arena;

/* Uninitialised memory, or NULL. Blocks of a cache line or more are aligned to one, the rest to 16
 * bytes. AddressSanitizer sees the end of each block. */
void *fl_arena_alloc(fl_arena *arena, size_t count, size_t item_bytes);
/* A copy with a zero byte after it. */
char *fl_arena_copy(fl_arena *arena, const void *data, size_t size_bytes);
/* Takes everything back. The memory is kept, so that a steady workload stops allocating. */
void fl_arena_reset(fl_arena *arena);
void fl_arena_free(fl_arena *arena);

#endif
