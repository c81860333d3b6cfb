#include "base/thread.h"
#include "cache/evict.h"
#include "cache/keyed.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    LARGEST = 300,
    WORKERS = 8,
    SHARE = 400,
    LARGE_SHARE = 4000,
    MADE_AT_OFFSET = 16,
    BUCKETS_OFFSET = 512
};

static const fl_cache_kind kind = {"records", 1};
static fl_keyed *store;
static atomic_bool should_stop;

static int set_up(void **state) {
    int failure = sandbox_enter(state);
    store = fl_keyed_open(kind);
    should_stop = false;
    return failure || !store;
}

static int tear_down(void **state) {
    fl_keyed_close(store);
    return sandbox_leave(state);
}

static void reopen(void) {
    fl_keyed_close(store);
    store = fl_keyed_open(kind);
}

static const char *level_path(int level) {
    return sandbox_path("records-v1/level-%d.fl-table", level);
}

static size_t size_of(uint64_t number) {
    return fl_mix(number) % LARGEST;
}

/* Returns how many were stored. */
static size_t put_range(fl_keyed *into, uint64_t first, size_t count) {
    size_t stored = 0;
    uint8_t bytes[LARGEST];
    for (uint64_t i = first; i < first + count; i++)
        stored += fl_keyed_put(into, sandbox_key(i), sandbox_fill(i, bytes, size_of(i)));
    return stored;
}

/* Returns how many were found. A wrong byte ends the process, from any thread. */
static size_t get_range(fl_keyed *from, uint64_t first, size_t count) {
    size_t found = 0;
    uint8_t bytes[LARGEST];
    fl_arena arena = {0};
    for (uint64_t i = first; i < first + count; i++) {
        fl_bytes got, expected = sandbox_fill(i, bytes, size_of(i));
        fl_arena_reset(&arena);
        if (!fl_keyed_get(from, sandbox_key(i), &arena, &got))
            continue;
        if (got.size != expected.size || memcmp(got.data, expected.data, got.size) != 0)
            abort();
        found++;
    }
    fl_arena_free(&arena);
    return found;
}

static void assert_within_overhead(size_t count) {
    uint64_t allowed_bytes = FL_KEYED_FIXED_BYTES;
    for (size_t i = 0; i < count; i++)
        allowed_bytes += size_of(i) + FL_KEYED_OVERHEAD_BYTES;
    assert_in_range(sandbox_measure("").size_bytes, 1, allowed_bytes);
}

static void assert_heals(size_t count) {
    assert_int_equal(put_range(store, 0, count), count);
    assert_int_equal(get_range(store, 0, count), count);
}

static void test_records_are_kept_between_runs(void **state) {
    (void)state;
    assert_int_equal(get_range(store, 0, 10), 0);
    assert_int_equal(sandbox_measure("").file_count, 0);
    assert_int_equal(put_range(store, 0, 3000), 3000);
    reopen();
    assert_int_equal(get_range(store, 0, 3000), 3000);
    assert_int_equal(get_range(store, 3000, 3000), 0);
    assert_in_range(sandbox_measure("").file_count, 1, 4);
    assert_int_equal(sandbox_notices(""), 0);

    fl_keyed *next_version = fl_keyed_open((fl_cache_kind){kind.name, 2});
    assert_int_equal(get_range(next_version, 0, 100), 0);
    fl_keyed_close(next_version);
}

static void test_records_of_every_size(void **state) {
    (void)state;
    static uint8_t bytes[3 << 20]; /* past the largest size class */
    sandbox_fill(0, bytes, sizeof bytes);
    fl_arena arena = {0};
    for (size_t size = 0, last = 1; size != last;) {
        fl_bytes got;
        assert_true(fl_keyed_put(store, sandbox_key(size), (fl_bytes){bytes, size}));
        assert_true(fl_keyed_get(store, sandbox_key(size), &arena, &got));
        assert_int_equal(got.size, size);
        assert_int_equal((uintptr_t)got.data % 16, 0);
        assert_int_equal(memcmp(got.data, bytes, size), 0);
        last = size;
        size = FL_MIN(size + 1 + size / 8, sizeof bytes);
    }
    fl_bytes too_large = {bytes, (size_t)FL_KEYED_MAX_BYTES + 1};
    assert_false(fl_keyed_put(store, sandbox_key(UINT64_MAX), too_large));
    fl_arena_free(&arena);
}

static void test_the_overhead_holds_at_every_count(void **state) {
    (void)state;
    uint64_t allowed_bytes = FL_KEYED_FIXED_BYTES;
    for (size_t i = 0; i < 6000; i++) {
        assert_int_equal(put_range(store, i, 1), 1);
        allowed_bytes += size_of(i) + FL_KEYED_OVERHEAD_BYTES;
        if (i < 1500 || i % 16 == 0)
            assert_in_range(sandbox_measure("").size_bytes, 1, allowed_bytes);
    }
}

static void test_a_second_put_adds_nothing(void **state) {
    (void)state;
    put_range(store, 0, 500);
    uint64_t size_bytes = sandbox_measure("").size_bytes;
    reopen();
    assert_int_equal(put_range(store, 0, 500), 500);
    assert_int_equal(sandbox_measure("").size_bytes, size_bytes);
}

static void test_another_handle_sees_each_record_at_once(void **state) {
    (void)state;
    fl_keyed *other = fl_keyed_open(kind);
    for (uint64_t i = 0; i < 1500; i++) {
        assert_int_equal(get_range(other, i, 1), 0);
        assert_int_equal(put_range(store, i, 1), 1);
        assert_int_equal(get_range(other, i, 1), 1);
    }
    fl_keyed_close(other);
}

/* Each share is put by two workers at once. */
static bool put_two_shares(void *argument) {
    uint64_t first = *(const uint64_t *)argument / 2 * 2 * SHARE;
    return put_range(store, first, 2 * SHARE) == 2 * SHARE &&
           get_range(store, first, 2 * SHARE) == 2 * SHARE;
}

static void *put_two_shares_on_thread(void *argument) {
    return put_two_shares(argument) ? argument : NULL;
}

static void test_threads_lose_and_repeat_nothing(void **state) {
    (void)state;
    pthread_t threads[WORKERS];
    uint64_t numbers[WORKERS];
    for (uint64_t i = 0; i < WORKERS; i++) {
        numbers[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, put_two_shares_on_thread, &numbers[i]),
                         0);
    }
    void *results[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        pthread_join(threads[i], &results[i]);
    for (int i = 0; i < WORKERS; i++)
        assert_non_null(results[i]);
    assert_int_equal(get_range(store, 0, WORKERS * SHARE), WORKERS * SHARE);
    assert_within_overhead(WORKERS * SHARE);
}

/* As a loader does it: a miss, and then a put. */
static void *fill_large_levels(void *argument) {
    uint64_t first = *(const uint64_t *)argument * LARGE_SHARE;
    for (uint64_t i = first; i < first + LARGE_SHARE; i++)
        if (get_range(store, i, 1) != 0 || put_range(store, i, 1) != 1)
            return NULL;
    return argument;
}

/* Past the locked levels, a writer that is held up in mid-put may take another's slot. */
static void test_threads_fill_the_levels_without_locks(void **state) {
    (void)state;
    enum {
        COUNT = WORKERS * LARGE_SHARE
    };
    pthread_t threads[WORKERS];
    uint64_t numbers[WORKERS];
    for (uint64_t i = 0; i < WORKERS; i++) {
        numbers[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, fill_large_levels, &numbers[i]), 0);
    }
    void *results[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        pthread_join(threads[i], &results[i]);
    for (int i = 0; i < WORKERS; i++)
        assert_non_null(results[i]);
    assert_int_equal(access(level_path(4), F_OK), 0);
    assert_in_range(get_range(store, 0, COUNT), COUNT - COUNT / 1000, COUNT);
    assert_heals(COUNT);
    assert_within_overhead(COUNT);
    assert_int_equal(fl_keyed_size(store), sandbox_measure("").size_bytes);
}

static bool put_two_shares_unchecked(void *argument) {
    uint64_t first = *(const uint64_t *)argument / 2 * 2 * SHARE;
    return put_range(store, first, 2 * SHARE) == 2 * SHARE;
}

static void test_processes_share_a_store(void **state) {
    (void)state;
    put_range(store, 0, 1); /* the children inherit open files */
    pid_t children[WORKERS];
    for (uint64_t i = 0; i < WORKERS; i++)
        children[i] = sandbox_fork(put_two_shares_unchecked, &i);
    for (int i = 0; i < WORKERS; i++)
        assert_true(sandbox_child_succeeded(children[i]));
    /* A writer that the scheduler holds up inside a bucket's lock is not waited for. When it wakes,
     * it takes one slot back. */
    assert_in_range(get_range(store, 0, WORKERS * SHARE), WORKERS * SHARE - WORKERS,
                    WORKERS * SHARE);
    assert_within_overhead(WORKERS * SHARE);
}

static void test_a_locked_bucket_is_waited_for_but_not_for_ever(void **state) {
    (void)state;
    put_range(store, 0, 1);
    int fd = open(level_path(0), O_RDWR);
    assert_int_equal(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}), 0);
    int64_t start_ns = fl_now_ns();
    assert_heals(3);
    assert_true(fl_now_ns() - start_ns > 10 * FL_NS_PER_MS);
    close(fd);
}

static void *churn(void *argument) {
    uint8_t bytes[LARGEST];
    fl_arena arena = {0};
    for (uint64_t i = *(const uint64_t *)argument << 32; !should_stop; i++) {
        fl_bytes got, expected = sandbox_fill(i, bytes, size_of(i));
        fl_keyed_put(store, sandbox_key(i), expected);
        fl_arena_reset(&arena);
        if (fl_keyed_get(store, sandbox_key(i), &arena, &got) &&
            (got.size != expected.size || memcmp(got.data, expected.data, got.size) != 0))
            abort();
    }
    fl_arena_free(&arena);
    return NULL;
}

/* Calls disturb(round) while other threads use the store. True if every call was. */
static bool while_churning(bool (*disturb)(uint64_t round), uint64_t rounds) {
    pthread_t threads[3];
    uint64_t numbers[] = {1, 2, 3};
    for (size_t i = 0; i < FL_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &numbers[i]), 0);
    bool is_well = true;
    for (uint64_t round = 0; round < rounds; round++) {
        nanosleep(&(struct timespec){0, 2000000}, NULL);
        is_well &= disturb(round);
    }
    should_stop = true;
    for (size_t i = 0; i < FL_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    return is_well;
}

static bool use_and_close(void *argument) {
    uint64_t first = *(const uint64_t *)argument * 10;
    bool is_well = put_range(store, first, 10) == 10 && get_range(store, first, 10) > 0;
    fl_keyed_close(store);
    return is_well;
}

static bool fork_once(uint64_t round) {
    return sandbox_child_succeeded(sandbox_fork(use_and_close, &round));
}

static void test_a_fork_among_busy_threads(void **state) {
    (void)state;
    assert_true(while_churning(fork_once, 10));
}

static bool cut_or_delete(uint64_t round) {
    if (round % 3 == 0) {
        sandbox_wipe();
        return true;
    }
    return truncate(level_path((int)(round % 2)), (off_t)(fl_mix(round) % 12000)) == 0 ||
           errno == ENOENT;
}

static void test_files_cut_and_deleted_under_busy_threads(void **state) {
    (void)state;
    assert_true(while_churning(cut_or_delete, 40));
    reopen();
    assert_heals(1000);
}

static bool put_for_ever(void *argument) {
    const int *pipe_ends = argument;
    for (uint64_t i = 0;; i += 50)
        if (put_range(store, i, 50) != 50 || write(pipe_ends[1], "", 1) != 1)
            return false;
}

static void test_a_killed_writer_harms_nothing(void **state) {
    (void)state;
    for (size_t round = 1; round <= 12; round++) {
        int pipe_ends[2];
        assert_int_equal(pipe(pipe_ends), 0);
        pid_t child = sandbox_fork(put_for_ever, pipe_ends);
        close(pipe_ends[1]);
        char byte;
        for (size_t i = 0; i < round; i++)
            assert_int_equal(read(pipe_ends[0], &byte, 1), 1);
        kill(child, SIGKILL);
        assert_false(sandbox_child_succeeded(child));
        close(pipe_ends[0]);

        assert_int_equal(get_range(store, 0, 50 * round), 50 * round);
        assert_heals(50 * round + 200);
        sandbox_wipe();
        reopen();
    }
}

static void test_every_damaged_byte_costs_at_most_misses(void **state) {
    (void)state;
    enum {
        COUNT = 6
    };
    put_range(store, 0, COUNT);
    uint64_t size_bytes = sandbox_measure("").size_bytes, harmful_bytes = 0, content_bytes = 0;
    int fd = open(level_path(0), O_RDWR);
    for (off_t offset = BUCKETS_OFFSET; offset < (off_t)size_bytes; offset++) {
        uint8_t byte;
        assert_int_equal(pread(fd, &byte, 1, offset), 1);
        assert_int_equal(pwrite(fd, &(uint8_t){byte ^ 1 << offset % 8}, 1, offset), 1);
        size_t found = get_range(store, 0, COUNT);
        assert_in_range(found, COUNT - 1, COUNT);
        harmful_bytes += found < COUNT;
        assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    }
    close(fd);
    for (size_t i = 0; i < COUNT; i++)
        content_bytes += size_of(i);
    assert_true(harmful_bytes > content_bytes);
}

static void test_a_record_is_not_served_under_another_key(void **state) {
    (void)state;
    put_range(store, 0, 1);
    uint64_t slots[4][64], slot = 0;
    int fd = open(level_path(0), O_RDONLY);
    assert_int_equal(pread(fd, slots, sizeof slots, BUCKETS_OFFSET), sizeof slots);
    close(fd);
    for (int i = 0; i < 256; i++)
        slot |= slots[i / 64][i % 64];
    assert_int_not_equal(slot, 0);
    /* Every tag in turn, in every bucket, points at that record. */
    for (uint64_t tag = 0; tag < 65536; tag += 64) {
        for (size_t i = 0; i < 256; i++)
            slots[i / 64][i % 64] = slot >> 16 << 16 | (tag + i % 64);
        sandbox_overwrite(level_path(0), BUCKETS_OFFSET, slots, sizeof slots);
        assert_int_equal(get_range(store, 1, 2), 0);
    }
}

static void test_a_damaged_store_heals(void **state) {
    (void)state;
    static uint8_t noise[20000];
    sandbox_fill(1, noise, sizeof noise);
    const uint64_t offsets[] = {0, BUCKETS_OFFSET, 3000};
    for (size_t i = 0; i < 2 * FL_COUNT(offsets); i++) {
        assert_heals(600);
        sandbox_overwrite(level_path(0), offsets[i / 2], noise, sizeof noise);
        if (i % 2)
            reopen();
        assert_true(get_range(store, 0, 600) < 600);
        assert_heals(600);
        sandbox_wipe();
        reopen();
    }
    assert_int_equal(sandbox_notices(""), 0);
}

static void test_a_truncated_store_heals(void **state) {
    (void)state;
    const off_t sizes[] = {0, 10, 700, 2560, 9000};
    for (size_t i = 0; i < 2 * FL_COUNT(sizes); i++) {
        assert_heals(600);
        assert_int_equal(truncate(level_path(0), sizes[i / 2]), 0);
        if (i % 2)
            reopen();
        assert_true(get_range(store, 0, 600) < 600);
        assert_heals(600);
        sandbox_wipe();
        reopen();
    }
    assert_int_equal(sandbox_notices(""), 0);
}

static void test_a_deleted_store_is_made_again(void **state) {
    (void)state;
    put_range(store, 0, 600);
    sandbox_wipe();
    assert_int_equal(put_range(store, 600, 600), 600);
    reopen();
    assert_int_equal(get_range(store, 0, 600), 0);
    assert_int_equal(get_range(store, 600, 600), 600);
    assert_int_equal(sandbox_notices(""), 0);
}

static size_t fill_up(void) {
    setenv("FEEDLINE_CACHE_LIMIT", "100kB", 1);
    reopen();
    size_t stored = put_range(store, 0, 1000);
    assert_in_range(stored, 400, 600);
    assert_in_range(sandbox_measure("").size_bytes, 85000, 90000);
    return stored;
}

static void test_a_full_store_keeps_what_it_has(void **state) {
    (void)state;
    size_t stored = fill_up();
    reopen();
    assert_in_range(put_range(store, 5000, 1000), 0, 10);
    assert_int_equal(get_range(store, 0, 1000), stored);
    assert_int_equal(sandbox_notices("FEEDLINE_CACHE_LIMIT"), 1);

    /* Entries have the rest of the cache, and cannot push the store out. */
    static const uint8_t zeros[20000];
    assert_true(fl_cache_write(kind, sandbox_key(0), &(fl_bytes){zeros, 9000}, 1));
    assert_false(fl_cache_write(kind, sandbox_key(1), &(fl_bytes){zeros, 20000}, 1));
    reopen();
    assert_int_equal(get_range(store, 0, 1000), stored);
}

static void make_old(void) {
    int64_t made_at = time(NULL) - FL_CACHE_STALE_SECONDS - 60;
    for (int level = 0; access(level_path(level), F_OK) == 0; level++)
        sandbox_overwrite(level_path(level), MADE_AT_OFFSET, &made_at, sizeof made_at);
    reopen();
}

static void test_an_old_store_gives_way_only_when_full(void **state) {
    (void)state;
    put_range(store, 0, 300);
    make_old();
    assert_int_equal(put_range(store, 300, 50), 50);
    assert_int_equal(get_range(store, 0, 350), 350);

    sandbox_wipe();
    fill_up();
    make_old();
    assert_int_equal(put_range(store, 5000, 400), 400);
    assert_int_equal(get_range(store, 0, 1000), 0);
    assert_in_range(get_range(store, 5000, 400), 390, 400);
}

static void test_a_store_of_a_forgotten_version_gives_way(void **state) {
    (void)state;
    fill_up();
    sandbox_age("", FL_CACHE_STALE_SECONDS + 60);
    fl_keyed *next_version = fl_keyed_open((fl_cache_kind){kind.name, 2});
    assert_int_equal(put_range(next_version, 0, 400), 400);
    assert_in_range(sandbox_measure("").size_bytes, 1, 90000);
    fl_keyed_close(next_version);
}

static bool fill_the_disk(void *argument) {
    (void)argument;
    size_t stored = sandbox_limit_files(10000) ? put_range(store, 0, 200) : 0;
    return stored > 10 && stored < 200 && get_range(store, 0, 200) == stored &&
           sandbox_notices("cannot write") == 1;
}

static void test_a_full_disk(void **state) {
    (void)state;
    assert_true(sandbox_child_succeeded(sandbox_fork(fill_the_disk, NULL)));
    assert_heals(200);
}

static void test_an_unwritable_folder_gets_one_notice(void **state) {
    (void)state;
    sandbox_overwrite(sandbox_path("file"), 0, "", 1);
    setenv("FEEDLINE_CACHE_DIR", sandbox_path("file/cache"), 1);
    for (int run = 0; run < 2; run++) {
        reopen();
        assert_int_equal(put_range(store, 0, 50), 0);
        assert_int_equal(get_range(store, 0, 50), 0);
    }
    assert_int_equal(sandbox_notices("file/cache: Not a directory"), 1);
}

static bool read_only(void *argument) {
    (void)argument;
    /* Permissions do not bind root. */
    return (geteuid() != 0 || seteuid(65534) == 0) && get_range(store, 0, 100) == 100 &&
           put_range(store, 100, 10) == 0 && sandbox_notices("Permission denied") == 1;
}

static void test_a_read_only_store_is_still_read(void **state) {
    (void)state;
    put_range(store, 0, 100);
    assert_int_equal(chmod(sandbox_path("."), 0755), 0);
    assert_int_equal(chmod(sandbox_path("records-v1"), 0755), 0);
    assert_int_equal(chmod(level_path(0), 0444), 0);
    assert_true(sandbox_child_succeeded(sandbox_fork(read_only, NULL)));
}

static void test_any_allocation_may_fail(void **state) {
    (void)state;
    put_range(store, 0, 5);
    bool has_fired = true;
    for (int64_t count = 0; has_fired; count++) {
        fl_fault_after(count);
        fl_keyed *other = fl_keyed_open(kind);
        size_t done = put_range(other, 0, 10) + get_range(other, 0, 10);
        fl_keyed_close(other);
        has_fired = fl_fault_after(-1) < 0;
        assert_true(has_fired || done == 20);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_records_are_kept_between_runs),
        TEST(test_records_of_every_size),
        TEST(test_the_overhead_holds_at_every_count),
        TEST(test_a_second_put_adds_nothing),
        TEST(test_another_handle_sees_each_record_at_once),
        TEST(test_threads_lose_and_repeat_nothing),
        TEST(test_threads_fill_the_levels_without_locks),
        TEST(test_processes_share_a_store),
        TEST(test_a_locked_bucket_is_waited_for_but_not_for_ever),
        TEST(test_a_fork_among_busy_threads),
        TEST(test_files_cut_and_deleted_under_busy_threads),
        TEST(test_a_killed_writer_harms_nothing),
        TEST(test_every_damaged_byte_costs_at_most_misses),
        TEST(test_a_record_is_not_served_under_another_key),
        TEST(test_a_damaged_store_heals),
        TEST(test_a_truncated_store_heals),
        TEST(test_a_deleted_store_is_made_again),
        TEST(test_a_full_store_keeps_what_it_has),
        TEST(test_an_old_store_gives_way_only_when_full),
        TEST(test_a_store_of_a_forgotten_version_gives_way),
        TEST(test_a_full_disk),
        TEST(test_an_unwritable_folder_gets_one_notice),
        TEST(test_a_read_only_store_is_still_read),
        TEST(test_any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
