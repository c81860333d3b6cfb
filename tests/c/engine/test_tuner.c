/* The tuner against a model of threads and a consumer, with no clock. */
#include "base/memory.h"
#include "base/thread.h"
#include "engine/tuner.h"
#include "support/check.h"

#define MS FL_NS_PER_MS

typedef struct model {
    fl_tuner tuner;
    int64_t now_ns;
    int64_t batch_bytes;
    int64_t crowding_ns; /* what a step takes longer while every core has a thread */
    int files;           /* each of which is checked once for all the batches in hand */
    double ready;
    int waits;
} model;

static model start(int threads) {
    return (model){.tuner = fl_tuner_start(threads, true, 4, true), .now_ns = 1};
}

/* Each batch takes `work_ns` of one thread, and the consumer `step_ns`. */
static void run(model *self, int steps, int64_t work_ns, int64_t step_ns) {
    for (int i = 0; i < steps; i++) {
        fl_tuner *tuner = &self->tuner;
        double made = self->ready + (double)step_ns * tuner->threads / (double)work_ns;
        self->ready = FL_MIN(made, tuner->depth);
        self->now_ns += step_ns + (tuner->threads == tuner->most_threads ? self->crowding_ns : 0);
        int ready = (int)self->ready;
        int64_t waited_ns =
            ready ? 0 : (int64_t)((1 - self->ready) * (double)work_ns / tuner->threads);
        self->now_ns += waited_ns;
        self->waits += !ready;
        fl_observation seen = {self->now_ns,
                               work_ns,
                               self->batch_bytes,
                               ready,
                               tuner->depth,
                               made > tuner->depth,
                               self->files / tuner->depth};
        self->ready = FL_MAX(self->ready - 1, 0);
        fl_tuner_observe(tuner, &seen);
    }
}

static void a_slow_consumer_gets_cores_back_and_never_waits(void **state) {
    (void)state;
    model slow = start(16);
    run(&slow, 500, 200 * MS, 100 * MS);
    assert_int_equal(slow.tuner.threads, 3);
    assert_int_equal(slow.tuner.depth, 4);
    assert_int_equal(slow.waits, 0);
}

static void threads_return_when_the_work_grows(void **state) {
    (void)state;
    model growing = start(16);
    run(&growing, 100, 200 * MS, 100 * MS);
    run(&growing, 100, 500 * MS, 100 * MS);
    assert_in_range(growing.tuner.threads, 6, 8);
    assert_int_equal(growing.waits, 0);
}

static void a_loader_that_is_behind_keeps_every_thread_and_hoards_nothing(void **state) {
    (void)state;
    model behind = start(8);
    run(&behind, 500, 200 * MS, 10 * MS);
    assert_int_equal(behind.tuner.threads, 8);
    assert_int_equal(behind.tuner.depth, 4);
}

static void bursts_deepen_the_queue_until_they_fit(void **state) {
    (void)state;
    model bursty = start(1);
    for (int burst = 0; burst < 10; burst++) {
        bursty.waits = 0;
        run(&bursty, 1, 50 * MS, 1000 * MS);
        run(&bursty, 7, 50 * MS, MS);
    }
    assert_int_equal(bursty.waits, 0);
    assert_in_range(bursty.tuner.depth, 8, 16);
}

static void tiny_batches_get_a_deep_queue_and_chosen_values_stay(void **state) {
    (void)state;
    model tiny = start(2), chosen = {.tuner = fl_tuner_start(8, false, 2, false), .now_ns = 1};
    run(&tiny, 100, 5000, 1000);
    assert_int_equal(tiny.tuner.depth, 64);
    model large = start(2);
    large.batch_bytes = 1 << 20;
    run(&large, 100, 20000, 5000);
    assert_int_equal(large.tuner.depth, 4);
    run(&chosen, 100, 20000, 100 * MS);
    assert_int_equal(chosen.tuner.threads, 8);
    assert_int_equal(chosen.tuner.depth, 2);
}

static void the_queue_grows_until_checks_of_files_are_cheap_or_it_is_large(void **state) {
    (void)state;
    const struct {
        int64_t work_ns;
        int files, depth;
    } cases[] = {{100000, 40, 4}, {100000, 80, 8}, {100000, 1000, 9}, {5 * MS, 1000, 4}};
    for (size_t i = 0; i < FL_COUNT(cases); i++) {
        model many = start(2);
        many.batch_bytes = 1 << 20;
        many.files = cases[i].files;
        run(&many, 200, cases[i].work_ns, 5000);
        assert_int_equal(many.tuner.depth, cases[i].depth);
    }
}

static void a_consumer_as_busy_as_the_threads_gets_a_core_to_itself(void **state) {
    (void)state;
    model even = start(2), uneven = start(2);
    even.crowding_ns = uneven.crowding_ns = 15000;
    int spared_even = 0, spared_uneven = 0;
    for (int i = 0; i < 100; i++) {
        run(&even, 500, 30000, 25000);
        run(&uneven, 500, 200000, 25000);
        spared_even += even.tuner.threads == 1;
        spared_uneven += uneven.tuner.threads == 1;
    }
    assert_in_range(spared_even, 90, 100);
    assert_in_range(spared_uneven, 0, 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_consumer_gets_cores_back_and_never_waits),
        cmocka_unit_test(threads_return_when_the_work_grows),
        cmocka_unit_test(a_loader_that_is_behind_keeps_every_thread_and_hoards_nothing),
        cmocka_unit_test(bursts_deepen_the_queue_until_they_fit),
        cmocka_unit_test(tiny_batches_get_a_deep_queue_and_chosen_values_stay),
        cmocka_unit_test(the_queue_grows_until_checks_of_files_are_cheap_or_it_is_large),
        cmocka_unit_test(a_consumer_as_busy_as_the_threads_gets_a_core_to_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
