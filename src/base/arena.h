/* Scratch memory that is handed out by moving a pointer, and taken back all at once.
 * A zeroed struct is an empty arena. One thread at a time. */
#ifndef FL_BASE_ARENA_H
#define FL_BASE_ARENA_H

#include "base/budget.h"
#include "base/memory.h"

typedef struct fl_arena {
    struct fl_arena_chunk *chunk;
    struct fl_arena_adopted *adopted;
    size_t used_bytes; /* of the newest chunk */
    size_t wanted_bytes;
    size_t held_bytes;     /* of all chunks, and `reserved_bytes` */
    size_t reserved_bytes; /* for memory outside the arena */
    fl_budget *budget;     /* that is charged with what it holds, or NULL; set while it is empty */
    bool may_wait; /* for room in the budget. Never while the GIL or a user's lock is held */
} fl_arena;

/* Uninitialised memory, or NULL. Blocks of a cache line or more are aligned to one, the rest to 16
 * bytes. AddressSanitizer sees the end of each block. */
void *fl_arena_alloc(fl_arena *arena, size_t count, size_t item_bytes);
/* A copy with a zero byte after it. */
char *fl_arena_copy(fl_arena *arena, const void *data, size_t size_bytes);
/* Takes over memory from fl_alloc(), to free it at the next reset. False if it could not. */
bool fl_arena_adopt(fl_arena *arena, void *memory);
/* Counts memory that a library is about to allocate by itself, until the next reset. */
void fl_arena_reserve(fl_arena *arena, size_t size_bytes);
/* What it has handed out or reserved since the last reset, and the gaps between. */
size_t fl_arena_used_bytes(const fl_arena *arena);
/* Takes everything back. The memory is kept, so that a steady workload stops allocating. */
void fl_arena_reset(fl_arena *arena);
/* It keeps its budget, and may be used again. */
void fl_arena_free(fl_arena *arena);

#endif
