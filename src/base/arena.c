#include "base/arena.h"

#include <string.h>

#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define GAP_BYTES 32
#else
#define GAP_BYTES 0
#define ASAN_POISON_MEMORY_REGION(memory, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, size) ((void)0)
#endif

#define FIRST_CHUNK_BYTES ((size_t)4096)
#define DOUBLING_BYTES ((size_t)512 << 10)
/* One outsized sample must not pin its memory for the rest of the run. */
#define MOST_KEPT_BYTES ((size_t)128 << 20)

typedef struct fl_arena_chunk {
    struct fl_arena_chunk *older;
    size_t size_bytes; /* with this header */
} chunk;

/* What goes back to a budget must leave the process. Other arenas are short-lived, and would pay
 * for fresh pages each time. */
static size_t mapped_from_bytes(const fl_arena *arena) {
    return arena->budget ? FL_LARGE_ALLOCATION_BYTES : FL_HUGE_PAGE_BYTES;
}

static void hold(fl_arena *arena, size_t size_bytes) {
    arena->held_bytes += size_bytes;
    if (arena->budget)
        fl_budget_take(arena->budget, arena->may_wait && !fl_holds_lock() ? arena : NULL,
                       size_bytes);
}

static void let_go(fl_arena *arena, size_t size_bytes) {
    arena->held_bytes -= size_bytes;
    if (arena->budget && size_bytes)
        fl_budget_give(arena->budget, size_bytes);
}

void fl_arena_reserve(fl_arena *arena, size_t size_bytes) {
    arena->reserved_bytes += size_bytes;
    hold(arena, size_bytes);
}

static bool add_chunk(fl_arena *arena, size_t room_bytes) {
    size_t size_bytes = FL_MAX(FIRST_CHUNK_BYTES, room_bytes + FL_CACHE_LINE);
    /* A small arena doubles, and a large one grows by an eighth. */
    size_t usual_bytes =
        arena->chunk ? FL_MAX(arena->wanted_bytes / 8, DOUBLING_BYTES) : MOST_KEPT_BYTES;
    size_bytes = FL_MAX(size_bytes, FL_MIN(arena->wanted_bytes, usual_bytes));
    if (size_bytes > FL_HUGE_PAGE_BYTES)
        size_bytes = fl_round_up(size_bytes, FL_HUGE_PAGE_BYTES);
    hold(arena, size_bytes);
    chunk *added = fl_alloc_mapped(size_bytes, mapped_from_bytes(arena));
    if (!added) {
        let_go(arena, size_bytes);
        return false;
    }
    *added = (chunk){arena->chunk, size_bytes};
    ASAN_POISON_MEMORY_REGION(added + 1, size_bytes - sizeof *added);
    arena->chunk = added;
    arena->used_bytes = FL_CACHE_LINE;
    arena->wanted_bytes = added->older ? arena->wanted_bytes + size_bytes : size_bytes;
    return true;
}

void *fl_arena_alloc(fl_arena *arena, size_t count, size_t item_bytes) {
    size_t size_bytes;
    /* Any block may be the one that needs a new chunk, so a test can fail each. */
    if (__builtin_mul_overflow(count, item_bytes, &size_bytes) || size_bytes > PTRDIFF_MAX / 2 ||
        fl_fault_is_due())
        return NULL;
    size_t mask = size_bytes < FL_CACHE_LINE ? 15 : FL_CACHE_LINE - 1;
    size_t start = (arena->used_bytes + mask) & ~mask;
    if (!arena->chunk || start + size_bytes + GAP_BYTES > arena->chunk->size_bytes) {
        if (!add_chunk(arena, size_bytes + GAP_BYTES))
            return NULL;
        start = arena->used_bytes;
    }
    arena->used_bytes = start + size_bytes + GAP_BYTES;
    void *memory = (uint8_t *)arena->chunk + start;
    ASAN_UNPOISON_MEMORY_REGION(memory, size_bytes);
    return memory;
}

char *fl_arena_copy(fl_arena *arena, const void *data, size_t size_bytes) {
    char *copy = fl_arena_alloc(arena, size_bytes + 1, 1);
    if (!copy)
        return NULL;
    if (size_bytes)
        memcpy(copy, data, size_bytes);
    copy[size_bytes] = '\0';
    return copy;
}

typedef struct fl_arena_adopted {
    struct fl_arena_adopted *older;
    void *memory;
} adopted;

bool fl_arena_adopt(fl_arena *arena, void *memory) {
    adopted *added = fl_arena_alloc(arena, 1, sizeof *added);
    if (added) {
        *added = (adopted){arena->adopted, memory};
        arena->adopted = added;
    }
    return added;
}

static void free_adopted(fl_arena *arena) {
    for (; arena->adopted; arena->adopted = arena->adopted->older)
        fl_free(arena->adopted->memory);
}

size_t fl_arena_used_bytes(const fl_arena *arena) {
    return arena->held_bytes - (arena->chunk ? arena->chunk->size_bytes - arena->used_bytes : 0);
}

void fl_arena_reset(fl_arena *arena) {
    free_adopted(arena);
    if (arena->reserved_bytes)
        let_go(arena, arena->reserved_bytes);
    arena->reserved_bytes = 0;
    chunk *only = arena->chunk;
    if (!only)
        return;
    if (only->older || only->size_bytes > MOST_KEPT_BYTES) {
        /* The next chunk is as large as all of these together. */
        size_t wanted_bytes = arena->wanted_bytes;
        fl_arena_free(arena);
        arena->wanted_bytes = wanted_bytes;
        return;
    }
    ASAN_POISON_MEMORY_REGION(only + 1, arena->used_bytes - sizeof *only);
    arena->used_bytes = FL_CACHE_LINE;
}

void fl_arena_free(fl_arena *arena) {
    free_adopted(arena);
    for (chunk *next = arena->chunk; next;) {
        chunk freed = *next;
        ASAN_UNPOISON_MEMORY_REGION(next, freed.size_bytes);
        fl_free_mapped(next, freed.size_bytes, mapped_from_bytes(arena));
        next = freed.older;
    }
    let_go(arena, arena->held_bytes);
    *arena = (fl_arena){.budget = arena->budget, .may_wait = arena->may_wait};
}
