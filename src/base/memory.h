/* The library's heap. Everything allocates through here, so that a test can fail any allocation. */
#ifndef FL_BASE_MEMORY_H
#define FL_BASE_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FL_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FL_MAX(a, b) ((a) > (b) ? (a) : (b))
#define FL_CACHE_LINE 64

typedef struct fl_bytes {
    const uint8_t *data;
    size_t size;
} fl_bytes;

static inline size_t fl_round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

/* All return NULL on failure, which includes an overflowing size, and never for a size of 0. */
void *fl_alloc(size_t count, size_t item_bytes);
void *fl_alloc_zeroed(size_t count, size_t item_bytes);
void *fl_realloc(void *memory, size_t count, size_t item_bytes);
void *fl_clone(const void *items, size_t count, size_t item_bytes);
char *fl_strdup(const char *text);
void fl_free(void *memory);

/* Makes room for `needed` items in a growing array. `items` is the address of its pointer. */
bool fl_reserve(void *items, size_t *capacity, size_t needed, size_t item_bytes);

/* Memory aligned to a cache line. From `mapped_from_bytes` on, it comes from the kernel and goes
 * straight back, where the C library would keep it for each thread. */
#define FL_HUGE_PAGE_BYTES ((size_t)2 << 20)
void *fl_alloc_mapped(size_t size_bytes, size_t mapped_from_bytes);
void fl_free_mapped(void *memory, size_t size_bytes, size_t mapped_from_bytes);

/* The same, for blocks that can have huge pages. */
static inline void *fl_alloc_block(size_t size_bytes) {
    return fl_alloc_mapped(size_bytes, FL_HUGE_PAGE_BYTES);
}

static inline void fl_free_block(void *memory, size_t size_bytes) {
    fl_free_mapped(memory, size_bytes, FL_HUGE_PAGE_BYTES);
}

/* For tests: the allocation or thread creation that comes after `count` more fails, once.
 * A negative count turns it off. The result is the count that was left, negative if it had fired.
 */
int64_t fl_fault_after(int64_t count);
bool fl_fault_is_due(void);

/* A count of owners, which starts at 1. */
typedef _Atomic int64_t fl_refs;

static inline void fl_ref(fl_refs *refs) {
    atomic_fetch_add_explicit(refs, 1, memory_order_relaxed);
}

/* True for the last owner. */
static inline bool fl_unref(fl_refs *refs) {
    return atomic_fetch_sub_explicit(refs, 1, memory_order_acq_rel) == 1;
}

#endif
