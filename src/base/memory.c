#include "base/memory.h"

#include "base/lock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static _Atomic int64_t fault_countdown = -1;

int64_t fl_fault_after(int64_t count) {
    return atomic_exchange(&fault_countdown, count);
}

bool fl_fault_is_due(void) {
    return atomic_load_explicit(&fault_countdown, memory_order_relaxed) >= 0 &&
           atomic_fetch_sub(&fault_countdown, 1) == 0;
}

/* The bytes to ask the system for, or 0 to fail. */
static size_t request(size_t count, size_t item_bytes) {
    size_t total;
    if (__builtin_mul_overflow(count, item_bytes, &total) || total > PTRDIFF_MAX / 2 ||
        fl_fault_is_due())
        return 0;
    if (total >= FL_LARGE_ALLOCATION_BYTES)
        fl_assert_unlocked();
    return FL_MAX(total, 1);
}

void *fl_alloc(size_t count, size_t item_bytes) {
    return fl_realloc(NULL, count, item_bytes);
}

void *fl_alloc_zeroed(size_t count, size_t item_bytes) {
    size_t total = request(count, item_bytes);
    return total ? calloc(1, total) : NULL;
}

void *fl_realloc(void *memory, size_t count, size_t item_bytes) {
    size_t total = request(count, item_bytes);
    return total ? realloc(memory, total) : NULL;
}

void *fl_clone(const void *items, size_t count, size_t item_bytes) {
    void *copy = fl_alloc(count, item_bytes);
    if (copy && count)
        memcpy(copy, items, count * item_bytes);
    return copy;
}

char *fl_strdup(const char *text) {
    return fl_clone(text, strlen(text) + 1, 1);
}

void fl_free(void *memory) {
    free(memory);
}

bool fl_reserve(void *items, size_t *capacity, size_t needed, size_t item_bytes) {
    if (needed <= *capacity)
        return true;
    size_t wanted = FL_MAX(needed, *capacity + *capacity / 2 + 8);
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = fl_realloc(memory, wanted, item_bytes);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = wanted;
    return true;
}

static void *map_pages(size_t size_bytes) {
    void *mapped =
        mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

void *fl_alloc_mapped(size_t size_bytes, size_t mapped_from_bytes) {
    size_t total = request(size_bytes, 1);
    if (!total)
        return NULL;
    if (total < mapped_from_bytes)
        return aligned_alloc(FL_CACHE_LINE, fl_round_up(total, FL_CACHE_LINE));
    if (total < FL_HUGE_PAGE_BYTES)
        return map_pages(total);

    /* Huge pages need an aligned start, so map one more and trim both ends. */
    total = fl_round_up(total, FL_HUGE_PAGE_BYTES);
    uint8_t *mapped = map_pages(total + FL_HUGE_PAGE_BYTES);
    if (!mapped)
        return NULL;
    size_t lead = fl_round_up((uintptr_t)mapped, FL_HUGE_PAGE_BYTES) - (uintptr_t)mapped;
    if (lead)
        munmap(mapped, lead);
    munmap(mapped + lead + total, FL_HUGE_PAGE_BYTES - lead);
#ifdef MADV_HUGEPAGE
    madvise(mapped + lead, total, MADV_HUGEPAGE);
#endif
    return mapped + lead;
}

void fl_free_mapped(void *memory, size_t size_bytes, size_t mapped_from_bytes) {
    if (size_bytes < mapped_from_bytes)
        free(memory);
    else if (memory)
        munmap(memory,
               fl_round_up(size_bytes, size_bytes < FL_HUGE_PAGE_BYTES ? 1 : FL_HUGE_PAGE_BYTES));
}
