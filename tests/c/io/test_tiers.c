/* Folder tiers, the tuner of reads and local revisions, and then whole reads from a small
 * byte_server.
 */
#include "io/depth.h"
#include "io/fetch.h"
#include "io/store.h"
#include "io/tiers/disk_tier.h"
#include "local/file.h"
#include "support/byte_server.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SMALL_BYTES = 10000,
    SHARD_BYTES = 3000000,
    RECORD_BYTES = 30000,
    RECORDS = SHARD_BYTES / RECORD_BYTES
};

static uint8_t content[SHARD_BYTES];
static fl_disk_tier disk;

static int enter(void **state) {
    fl_cache_folder folder;
    if (sandbox_enter(state) || !fl_cache_locate(FL_BLOCKS_KIND, &folder))
        return 1;
    fl_disk_tier_init(&disk, &folder, true);
    return fl_cache_set_tiers("default", NULL);
}

static int leave(void **state) {
    fl_disk_tier_free(&disk);
    return sandbox_leave(state);
}

static void set_limit(const char *limit) {
    setenv("FEEDLINE_CACHE_LIMIT", limit, 1);
    fl_cache_locate(FL_BLOCKS_KIND, &disk.account.folder);
}

static bool store(uint64_t number) {
    fl_edition edition = {sandbox_key(number), {SMALL_BYTES, 1}};
    return fl_disk_tier_store(&disk, &edition, 0, (fl_bytes){content + number, SMALL_BYTES});
}

static bool has(uint64_t number, uint64_t tag) {
    uint8_t found[SMALL_BYTES];
    fl_pages pages;
    fl_pages_init(&pages, 0, SMALL_BYTES, found);
    fl_disk_tier_read(&disk, &(fl_edition){sandbox_key(number), {SMALL_BYTES, tag}}, &pages, 1,
                      true);
    return !pages.missing && memcmp(found, content + number, SMALL_BYTES) == 0;
}

static void test_the_format_is_pinned(void **state) {
    (void)state;
    uint64_t sum;
    fl_blocks_sum(&(fl_edition){{1, 2}, {3, 4}}, 5, (fl_bytes){(const uint8_t *)"abc", 3}, &sum);
    assert_int_equal(sum, UINT64_C(0xbfa2c7b64183b55d));
    assert_int_equal(sizeof(fl_usage), 6520);
}

static void test_a_full_tier_keeps_what_it_has_until_that_is_old(void **state) {
    (void)state;
    set_limit("50000");
    for (uint64_t i = 0; i < 8; i++)
        assert_int_equal(store(i), i < 4);
    assert_true(has(0, 1));
    assert_false(has(0, 2));

    /* Without its account, the tier counts its files again. */
    sandbox_age(FL_BLOCKS_FILE, INT64_C(2) * 24 * 3600);
    assert_int_equal(unlink(sandbox_path("blocks-v1/" FL_ACCOUNT_FILE)), 0);
    assert_true(has(1, 1));
    for (uint64_t i = 10; i < 15; i++)
        assert_int_equal(store(i), i < 13);
    assert_true(has(1, 1));
    assert_int_equal(sandbox_measure(FL_BLOCKS_FILE).file_count, 4);
}

static void test_remote_data_makes_way_for_a_listing(void **state) {
    (void)state;
    set_limit("100000");
    for (uint64_t i = 0; i < 8; i++)
        assert_true(store(i));
    assert_true(fl_cache_write((fl_cache_kind){"listings", 1}, sandbox_key(0),
                               &(fl_bytes){content, 40000}, 1));
    assert_int_equal(sandbox_measure(FL_BLOCKS_FILE).file_count, 4);
    assert_false(store(9));
}

static void test_a_stale_listing_makes_way_for_remote_data(void **state) {
    (void)state;
    set_limit("100000");
    assert_true(fl_cache_write((fl_cache_kind){"listings", 1}, sandbox_key(0),
                               &(fl_bytes){content, 90000}, 1));
    assert_false(store(0));
    sandbox_age(FL_CACHE_ENTRY, FL_CACHE_STALE_SECONDS + 60);
    assert_int_equal(unlink(sandbox_path("blocks-v1/" FL_ACCOUNT_FILE)), 0);
    assert_true(store(0));
    assert_int_equal(sandbox_measure(FL_CACHE_ENTRY).file_count, 0);
}

static bool write_to_a_full_disk(void *unused) {
    (void)unused;
    return sandbox_limit_files(8000) && !store(1) && !store(2) && !has(1, 1) && has(0, 1) &&
           sandbox_notices("cannot write") == 1;
}

static void test_a_full_disk_costs_one_notice(void **state) {
    (void)state;
    assert_true(store(0));
    assert_true(sandbox_child_succeeded(sandbox_fork(write_to_a_full_disk, NULL)));
}

static bool claim_and_stop(void *unused) {
    (void)unused;
    return fl_disk_tier_claim(&disk, sandbox_key(0), 0, 4, false) &&
           fl_disk_tier_claim(&disk, sandbox_key(1), 0, 4, false) && raise(SIGSTOP) == 0;
}

static void test_a_stopped_holder_is_waited_for_once(void **state) {
    (void)state;
    pid_t child = sandbox_fork(claim_and_stop, NULL);
    int how;
    assert_int_equal(waitpid(child, &how, WUNTRACED), child);
    bool answers[] = {false, false, false, false, false};
    answers[0] = fl_disk_tier_claim(&disk, sandbox_key(0), 3, 2, false);
    answers[1] = fl_disk_tier_claim(&disk, sandbox_key(1), 0, 1, false);
    answers[2] = fl_disk_tier_claim(&disk, sandbox_key(0), 4, 2, false);
    answers[3] = fl_disk_tier_claim(&disk, sandbox_key(0), 3, 1, true);
    answers[4] = fl_disk_tier_claim(&disk, sandbox_key(1), 0, 1, false);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, &how, 0), child);
    assert_memory_equal(answers, ((bool[]){false, false, true, true, true}), sizeof answers);
}

/* The depth after some rounds with storage that has this latency, and serves one read an interval.
 */
static int settled_depth(int64_t latency_ns, int64_t interval_ns) {
    static fl_depth_tuner tuner;
    fl_depth_tuner_init(&tuner);
    for (int64_t i = 0, now_ns = 0; i < 4000; i++) {
        int64_t elapsed_ns = FL_MAX(latency_ns, tuner.depth * interval_ns);
        fl_depth_tuner_begin(&tuner, tuner.depth);
        fl_depth_tuner_end(&tuner, now_ns, now_ns + elapsed_ns);
        now_ns += elapsed_ns;
    }
    return tuner.depth;
}

static void test_the_depth_follows_the_latency(void **state) {
    (void)state;
    assert_int_equal(settled_depth(30 * FL_NS_PER_MS, 10000), FL_MOST_DEPTH);
    assert_in_range(settled_depth(30 * FL_NS_PER_MS, 300000), 100, 200);
    assert_in_range(settled_depth(FL_NS_PER_MS, FL_NS_PER_MS), FL_LEAST_DEPTH, 64);
    assert_int_equal(settled_depth(100000, 1000), FL_LEAST_DEPTH);
}

static void test_a_local_file_that_changes_is_refused(void **state) {
    (void)state;
    char path[FL_CACHE_PATH_BYTES];
    snprintf(path, sizeof path, "%s", sandbox_path("shard"));
    fl_arena arena = {0};
    fl_error err;
    fl_bytes got;
    fl_stores_notify(FL_FETCHER_OPENED);
    for (int replaces = 0; replaces < 2; replaces++) {
        sandbox_overwrite(path, 0, content, SMALL_BYTES);
        fl_extent extent = {path, 100, 50, {0, 0}, .is_sequential = false};
        assert_ok(fl_store_stat(path, &extent.revision, &err), &err);
        for (int i = 0; i < 2; i++) {
            assert_ok(fl_store_read(&extent, true, &arena, &got, NULL, &err), &err);
            assert_memory_equal(got.data, content + 100, 50);
        }
        if (replaces)
            unlink(path);
        sandbox_overwrite(path, SMALL_BYTES + 10 * (uint64_t)!replaces, "x", 1);
        assert_fails(fl_store_read(&extent, true, &arena, &got, NULL, &err), &err, FL_ERR_CHANGED,
                     "has changed");
    }
    fl_stores_notify(FL_FETCHER_CLOSED);
    fl_arena_free(&arena);
}

#ifdef FL_HAVE_REMOTE

static int start_byte_server(void **state) {
    return enter(state) || server_start((fl_bytes){content, SHARD_BYTES});
}

static int stop_byte_server(void **state) {
    server_stop();
    return leave(state);
}

static struct record_read {
    fl_fetch_request request;
    fl_sample sample;
    fl_field fields[2];
    fl_arena arena;
} reads[RECORDS];
static atomic_int landed;

static void on_landed(void *user, fl_fetch_request *request) {
    (void)user, (void)request;
    landed++;
}

/* Fetches `count` records, each of two fields, `step` apart. With `cancels`, it does not wait. */
static fl_io fetch(int count, int step, bool is_sequential, bool cancels) {
    fl_error err;
    fl_revision revision;
    assert_ok(fl_store_stat(byte_server.uri, &revision, &err), &err);
    fl_fetcher *fetcher = fl_fetcher_create(on_landed, NULL);
    landed = 0;
    for (int i = 0; i < count; i++) {
        struct record_read *each = &reads[i];
        uint64_t offset = (uint64_t)(i * step % RECORDS) * RECORD_BYTES;
        each->fields[0].extent =
            (fl_extent){byte_server.uri, offset, 7, revision, .is_sequential = is_sequential};
        each->fields[1].extent = (fl_extent){byte_server.uri, offset + 101, RECORD_BYTES - 101,
                                             revision, .is_sequential = is_sequential};
        each->sample = (fl_sample){.arena = &each->arena, .fields = each->fields, .count = 2};
        each->request.sample = &each->sample;
        assert_ok(fl_fetcher_submit(fetcher, &each->request, &err), &err);
    }
    while (!cancels && landed < count)
        usleep(1000);
    fl_fetcher_close(fetcher, FL_NEVER, NULL);
    assert_int_equal(landed, count);
    fl_io io = {0};
    for (struct record_read *each = reads; each < reads + count; each++) {
        if (!cancels || each->request.status != FL_ERR_INTERRUPTED) {
            assert_ok(each->request.status, &each->request.error);
            for (const fl_field *field = each->fields; field < each->fields + 2; field++)
                assert_true(field->value.size_bytes == field->extent.size_bytes &&
                            memcmp(field->value.data, content + field->extent.offset,
                                   field->value.size_bytes) == 0);
        }
        fl_io_add(&io, &each->request.io);
        fl_arena_free(&each->arena);
    }
    return io;
}

static void test_shuffled_and_sequential_reads_share_each_byte(void **state) {
    (void)state;
    fl_io io = fetch(10, 37, false, false);
    assert_int_equal(io.misses, 10);
    assert_int_equal(io.downloaded_bytes, byte_server.sent_bytes);
    assert_in_range(byte_server.sent_bytes, 10 * RECORD_BYTES, 10 * (RECORD_BYTES + 8192));
    fetch(RECORDS, 1, true, false);
    assert_int_equal(byte_server.sent_bytes, SHARD_BYTES);
    assert_int_equal(fetch(RECORDS, 37, false, false).hits[1], RECORDS);
    assert_int_equal(byte_server.sent_bytes, SHARD_BYTES);
}

static void test_without_a_tier_no_read_is_amplified(void **state) {
    (void)state;
    assert_int_equal(fl_cache_set_tiers("none", NULL), FL_OK);
    fetch(10, 37, false, false);
    assert_int_equal(byte_server.sent_bytes, 10 * RECORD_BYTES);
    byte_server.requests = byte_server.sent_bytes = 0;
    fetch(RECORDS, 37, true, false);
    assert_int_equal(byte_server.sent_bytes, SHARD_BYTES);
    assert_int_equal(byte_server.requests, 2);
}

static void test_a_close_ends_every_request_and_spoils_none(void **state) {
    (void)state;
    assert_int_equal(fl_cache_set_tiers("memory=1MB,default", NULL), FL_OK);
    fetch(30, 37, false, true);
    fetch(30, 1, true, true);
    fetch(30, 1, false, false);
}

static void test_any_allocation_of_a_read_may_fail(void **state) {
    (void)state;
    fl_error err;
    fl_object *object;
    assert_ok(fl_object_open(byte_server.uri, &object, &err), &err);
    for (int64_t count = 0, left = -1; left < 0; count++) {
        uint8_t found[100];
        size_t got;
        uint64_t offset = 1000000 + (uint64_t)count * 8192;
        fl_fault_after(count);
        fl_status status = fl_object_read(object, offset, found, sizeof found, &got, &err);
        left = fl_fault_after(-1);
        if (status == FL_OK)
            assert_memory_equal(found, content + offset, sizeof found);
        else
            assert_int_equal(status, FL_ERR_MEMORY);
    }
    fl_object_close(object);
}

#endif

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter, leave)
#define SERVED(name) cmocka_unit_test_setup_teardown(name, start_byte_server, stop_byte_server)

int main(void) {
    sandbox_fill(1, content, sizeof content);
    const struct CMUnitTest tests[] = {
        TEST(test_the_format_is_pinned),
        TEST(test_a_full_tier_keeps_what_it_has_until_that_is_old),
        TEST(test_remote_data_makes_way_for_a_listing),
        TEST(test_a_stale_listing_makes_way_for_remote_data),
        TEST(test_a_full_disk_costs_one_notice),
        TEST(test_a_stopped_holder_is_waited_for_once),
        TEST(test_the_depth_follows_the_latency),
        TEST(test_a_local_file_that_changes_is_refused),
#ifdef FL_HAVE_REMOTE
        SERVED(test_shuffled_and_sequential_reads_share_each_byte),
        SERVED(test_without_a_tier_no_read_is_amplified),
        SERVED(test_a_close_ends_every_request_and_spoils_none),
        SERVED(test_any_allocation_of_a_read_may_fail),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
