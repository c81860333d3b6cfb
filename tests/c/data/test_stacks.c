/* Threads write a batch's rows in place, in buffers that the first of them makes. */
#include "data/stacks.h"
#include "data/value.h"
#include "support/check.h"

#include <pthread.h>
#include <string.h>

enum {
    ROWS = 4,
    ROW_BYTES = 100
};

static const char *const NAMES[] = {"image", "edges"};

typedef struct writer {
    fl_stacks *stacks;
    pthread_barrier_t *start;
    int64_t index;
    uint8_t *rows[2];
} writer;

static void *write_rows(void *user) {
    writer *self = user;
    pthread_barrier_wait(self->start);
    for (int i = 0; i < 2; i++) {
        int field = (int)(self->index + i) % 2;
        self->rows[field] = fl_stacks_row(self->stacks, NAMES[field], ROW_BYTES, self->index);
        memset(self->rows[field], 10 * field + (int)self->index, ROW_BYTES);
    }
    return NULL;
}

static fl_value row_at(const uint8_t *data) {
    return fl_array_value(FL_UINT8, 1, (const int64_t[]){ROW_BYTES}, data);
}

static void threads_share_one_buffer_a_field(void **state) {
    (void)state;
    fl_stacks stacks = {.pool = fl_pool_create(NULL), .rows = ROWS};
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, ROWS);
    for (int round = 0; round < 40; round++) {
        writer writers[ROWS];
        pthread_t threads[ROWS];
        for (int i = 0; i < ROWS; i++) {
            writers[i] = (writer){.stacks = &stacks, .start = &start, .index = i};
            assert_int_equal(pthread_create(&threads[i], NULL, write_rows, &writers[i]), 0);
        }
        for (int i = 0; i < ROWS; i++)
            pthread_join(threads[i], NULL);
        assert_int_equal(fl_pool_bytes(stacks.pool), 2 * ROWS * ROW_BYTES);
        assert_null(fl_stacks_row(&stacks, NAMES[0], ROW_BYTES + 1, 0));

        const fl_value mixed[] = {row_at(writers[0].rows[0]), row_at(writers[1].rows[1])};
        assert_null(fl_stacks_take(&stacks, mixed, 2));
        const fl_value with_gaps[] = {row_at(writers[1].rows[1]), row_at(writers[3].rows[1])};
        fl_buffer *taken = fl_stacks_take(&stacks, with_gaps, 2);
        assert_non_null(taken);
        for (int i = 0; i < 2 * ROW_BYTES; i++)
            assert_int_equal(taken->data[i], i < ROW_BYTES ? 11 : 13);
        fl_stacks_clear(&stacks);
        fl_buffer_release(taken);
        assert_int_equal(fl_pool_bytes(stacks.pool), 0);
    }
    pthread_barrier_destroy(&start);
    fl_pool_release(stacks.pool);
}

static void values_are_appended_in_room_that_the_batches_before_settle(void **state) {
    (void)state;
    fl_stacks stacks = {.pool = fl_pool_create(NULL), .rows = ROWS};
    assert_null(fl_stacks_append(&stacks, 64, 1000));
    fl_stacks_clear(&stacks);
    fl_stacks_clear(&stacks);

    uint8_t *first = fl_stacks_append(&stacks, 64, 400);
    const fl_buffer *buffer = fl_stacks_appended(&stacks, first);
    assert_ptr_equal(first, buffer->data + 64);
    assert_ptr_equal(fl_stacks_append(&stacks, 64, 800), first + 400);
    assert_null(fl_stacks_appended(&stacks, &stacks));
    size_t left_bytes = buffer->capacity_bytes - 64 - 1200;
    assert_ptr_equal(fl_stacks_append(&stacks, 64, left_bytes), first + 1200);
    assert_null(fl_stacks_append(&stacks, 64, 1));
    assert_null(fl_stacks_append(&stacks, 64, 5000));
    fl_stacks_clear(&stacks);

    assert_non_null(fl_stacks_append(&stacks, 64, 7000));
    fl_stacks_clear(&stacks);
    assert_int_equal(fl_pool_bytes(stacks.pool), 0);
    fl_pool_release(stacks.pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_one_buffer_a_field),
        cmocka_unit_test(values_are_appended_in_room_that_the_batches_before_settle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
