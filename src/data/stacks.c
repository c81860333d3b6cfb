#include "data/stacks.h"

#include <string.h>

typedef struct fl_stack {
    struct fl_stack *next;
    const char *name;
    size_t row_bytes;
    fl_buffer *buffer; /* NULL once it is taken */
} fl_stack;

static fl_stack *find_stack(fl_stack *stack, const char *name) {
    while (stack && strcmp(stack->name, name) != 0)
        stack = stack->next;
    return stack;
}

static void free_stack(fl_stack *stack) {
    fl_buffer_release(stack->buffer);
    fl_free(stack);
}

/* Of threads that add one name at once, all get the first one's stack. */
static fl_stack *add_stack(fl_stacks *stacks, const char *name, size_t row_bytes) {
    fl_stack *made = fl_alloc(1, sizeof *made), *found = NULL;
    if (!made)
        return NULL;
    *made = (fl_stack){stacks->first, name, row_bytes,
                       fl_pool_take(stacks->pool, row_bytes * (size_t)stacks->rows)};
    while (made->buffer && !(found = find_stack(made->next, name)))
        if (atomic_compare_exchange_weak(&stacks->first, &made->next, made))
            return made;
    free_stack(made);
    return found;
}

void *fl_stacks_row(fl_stacks *stacks, const char *name, size_t row_bytes, int64_t index) {
    fl_stack *stack = find_stack(stacks->first, name);
    if (!stack)
        stack = add_stack(stacks, name, row_bytes);
    return stack && stack->row_bytes == row_bytes ? stack->buffer->data + (size_t)index * row_bytes
                                                  : NULL;
}

/* No field has this name. */
static const char appended_name[] = "";

void *fl_stacks_append(fl_stacks *stacks, size_t head_bytes, size_t size_bytes) {
    size_t start = head_bytes + atomic_fetch_add(&stacks->appended_bytes, size_bytes);
    fl_stack *stack = find_stack(stacks->first, appended_name);
    if (!stack && stacks->usual_bytes) {
        /* There are few sizes, so that the pool can use a buffer again. */
        size_t row_bytes = (head_bytes + stacks->usual_bytes / 4 * 5) / (size_t)stacks->rows + 4;
        size_t step_bytes = (size_t)1 << (61 - __builtin_clzll(row_bytes));
        stack = add_stack(stacks, appended_name, fl_round_up(row_bytes, step_bytes));
    }
    bool fits = stack && start + size_bytes <= stack->buffer->capacity_bytes;
    return fits ? stack->buffer->data + start : NULL;
}

static bool holds(const fl_buffer *buffer, const void *value) {
    return (uintptr_t)value - (uintptr_t)buffer->data < buffer->capacity_bytes;
}

fl_buffer *fl_stacks_appended(const fl_stacks *stacks, const void *value) {
    const fl_stack *stack = find_stack(stacks->first, appended_name);
    return stack && holds(stack->buffer, value) ? stack->buffer : NULL;
}

static bool holds_all(const fl_stack *stack, const fl_value *items, int64_t count) {
    bool has_all = stack->buffer != NULL;
    for (int64_t i = 0; has_all && i < count; i++)
        has_all = holds(stack->buffer, items[i].data) && items[i].size_bytes == stack->row_bytes;
    return has_all;
}

fl_buffer *fl_stacks_take(fl_stacks *stacks, const fl_value *items, int64_t count) {
    fl_stack *stack = stacks->first;
    while (stack && !holds_all(stack, items, count))
        stack = stack->next;
    if (!stack)
        return NULL;
    fl_buffer *buffer = stack->buffer;
    for (int64_t i = 0; i < count; i++) {
        uint8_t *row = buffer->data + (size_t)i * stack->row_bytes;
        if (items[i].data != row) /* a sample before it was skipped */
            memcpy(row, items[i].data, stack->row_bytes);
    }
    stack->buffer = NULL;
    return buffer;
}

void fl_stacks_clear(fl_stacks *stacks) {
    for (fl_stack *stack = stacks->first, *next; stack; stack = next) {
        next = stack->next;
        free_stack(stack);
    }
    atomic_store_explicit(&stacks->first, NULL, memory_order_relaxed);
    size_t appended_bytes = stacks->appended_bytes;
    if (appended_bytes) {
        stacks->usual_bytes = FL_MAX(appended_bytes, stacks->usual_bytes / 8 * 7);
        stacks->appended_bytes = 0;
    }
}
