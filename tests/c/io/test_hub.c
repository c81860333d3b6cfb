/* The Hub's provider on replies that are played back. tests/python/remote has a whole server. */
#include "support/check.h"

#if defined(FL_HAVE_REMOTE) && defined(FL_HAVE_JSON)

#include "base/thread.h"
#include "io/providers/hub.h"
#include "io/providers/remote.h"
#include "support/playback.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COMMIT "0123456789012345678901234567890123456789"
#define ROOT "hf://datasets/o/n@" COMMIT
#define PART HEAD("206", "ETag: \"cdn\"\r\nContent-Range: bytes 2-3/10\r\n") "23"

static fl_error err;
static char redirect[256];

static int start(void **state) {
    int status = start_server(state);
    setenv("HF_ENDPOINT", server.url, 1);
    setenv("HF_TOKEN", "secret", 1);
    setenv("HF_HUB_CACHE", "/dev/null", 1);
    setenv("HF_HUB_OFFLINE", "0", 1);
    unsetenv("HF_HUB_DISABLE_IMPLICIT_TOKEN");
    /* To the same server, under another name. */
    snprintf(redirect, sizeof redirect,
             HEAD("302", "X-Linked-Etag: \"ab\"\r\nX-Linked-Size: 10\r\n"
                         "Location: http://localhost%s/signed\r\n"),
             strrchr(server.url, ':'));
    fl_network_assumed_cores = 16;
    return status;
}

static void a_token_may_go_only_where_nobody_listens_in(void **state) {
    (void)state;
    const char *const safe[] = {"https://a.example",   "http://LocalHost:1/a", "http://127.0.0.1",
                                "http://127.9.9.9:80", "http://[::1]",         "http://[::1]:8/a"};
    const char *const unsafe[] = {"http://a.example",
                                  "http://127.0.0.1.example",
                                  "http://127.100.100.1001",
                                  "http://localhost.example",
                                  "http://[::2]",
                                  "http://a.example:/@localhost",
                                  "http://"};
    for (size_t i = 0; i < FL_COUNT(safe) + FL_COUNT(unsafe); i++) {
        fl_uri url = fl_uri_parse(i < FL_COUNT(safe) ? safe[i] : unsafe[i - FL_COUNT(safe)], true);
        assert_int_equal(fl_uri_is_confidential(&url), i < FL_COUNT(safe));
    }
    const char *const targets[] = {"HTTPS://A.example:443/b", "http://a.example",
                                   "https://a.example:444", "https://a.example.b",
                                   "https://b.example:/@a.example"};
    fl_uri first = fl_uri_parse("https://user@a.example/a", true);
    for (size_t i = 0; i < FL_COUNT(targets); i++) {
        fl_uri target = fl_uri_parse(targets[i], true);
        assert_int_equal(fl_uri_has_origin_of(&first, &target), i == 0);
    }
}

static atomic_int good_reads, ended_reads;

static void count_read(fl_transfer *transfer) {
    good_reads += transfer->status == FL_OK && memcmp(transfer->data, "23", 2) == 0 &&
                  transfer->revision.tag == fl_etag_hash(fl_slice_of("ab"));
    fl_free(transfer->data);
    ended_reads++;
}

/* A second resolve would be answered with the file's bytes, and so be among the requests. */
static void reads_on_several_threads_share_one_resolve(void **state) {
    (void)state;
    static fl_transfer reads[MAX_REQUESTS - 1];
    PLAY(redirect, PART);
    for (size_t i = 0; i < FL_COUNT(reads); i++) {
        reads[i] = (fl_transfer){.extent = {ROOT "/shared", .offset = 2, .size_bytes = 2},
                                 .done = count_read};
        assert_int_equal(fl_remote_submit(&reads[i], &err), FL_OK);
    }
    while (ended_reads < (int)FL_COUNT(reads))
        nanosleep(&(struct timespec){.tv_nsec = FL_NS_PER_MS}, NULL);
    assert_int_equal(good_reads, FL_COUNT(reads));
    assert_int_equal(request_count(), FL_COUNT(reads) + 1);
    assert_true(asked(0, "HEAD /datasets/o/n/resolve/" COMMIT "/shared ") && asked(0, "secret"));
    for (size_t i = 1; i <= FL_COUNT(reads); i++)
        assert_true(asked(i, "GET /signed ") && !asked(i, "secret"));
}

static fl_status read_part(const char *uri) {
    fl_awaited read = {.transfer.extent = {uri, .offset = 2, .size_bytes = 2}};
    FL_TRY(fl_awaited_run(&read, &err));
    assert_memory_equal(read.transfer.data, "23", 2);
    fl_awaited_free(&read);
    return FL_OK;
}

static void a_mirror_may_send_files_itself_or_refuse_a_head(void **state) {
    (void)state;
    PLAY(HEAD("200", "ETag: \"cdn\"\r\nContent-Length: 10\r\n"), PART);
    assert_int_equal(read_part(ROOT "/direct"), FL_OK);
    assert_int_equal(read_part(ROOT "/direct"), FL_OK);
    assert_true(request_count() == 3 && asked(2, "GET /datasets/") && asked(2, "secret"));

    PLAY(HEAD("405", ""), HEAD("206", "ETag: \"cdn\"\r\nContent-Range: bytes 0-0/10\r\n") "0",
         PART);
    assert_int_equal(read_part(ROOT "/headless"), FL_OK);
    assert_int_equal(request_count(), 3);
}

static void a_link_to_the_next_page_cannot_leave_the_hub(void **state) {
    (void)state;
    PLAY(HEAD("200", "Link: <?back>; rel=\"prev\", <none://far/x?cursor=1>; rel=\"next\"\r\n") "[]",
         HEAD("200", "") "[{\"type\": \"file\", \"path\": \"p/a\", \"size\": 1, \"oid\": \"ab\", "
                         "\"lfs\": {\"oid\": \"****\"}}]");
    fl_objects objects;
    assert_int_equal(fl_remote_list(ROOT "/p/", NULL, NULL, &objects, &err), FL_OK);
    assert_true(asked(1, "GET /api/datasets/o/n/tree/" COMMIT "/p?cursor=1 "));
    assert_int_equal(objects.names.count, 1);
    assert_true(objects.revisions[0].tag == fl_etag_hash(fl_slice_of("ab")));
    fl_objects_free(&objects);
}

static fl_status pin(int64_t round) {
    (void)round;
    char commit[FL_COMMIT_BYTES];
    return fl_hub_find_commit("hf://o/n@v1", commit, &err);
}

static fl_status list(int64_t round) {
    (void)round;
    fl_objects objects;
    fl_status status = fl_remote_list_cached(ROOT "/p/", true, NULL, NULL, &objects, &err);
    fl_objects_free(&objects);
    return status;
}

static fl_status read_new_file(int64_t round) {
    char uri[128];
    snprintf(uri, sizeof uri, ROOT "/%d", (int)round);
    return read_part(uri);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    const struct {
        fl_status (*run)(int64_t round);
        const char *replies[4];
    } cases[] = {
        {pin, {HEAD("200", "") "{\"sha\": \"" COMMIT "\"}"}},
        {list,
         {HEAD("200", "") "[{\"type\": \"directory\", \"path\": \"p/d\"}, "
                          "{\"type\": \"file\", \"path\": \"p/a\", \"size\": 1, \"oid\": \"a\"}]"}},
        {read_new_file, {HEAD("307", "Location: moved\r\n"), redirect, PART}},
    };
    for (size_t i = 0; i < FL_COUNT(cases); i++) {
        for (int64_t count = 0, left = -1; left < 0; count++) {
            play(cases[i].replies);
            fl_fault_after(count);
            fl_status status = cases[i].run(count);
            left = fl_fault_after(-1);
            assert_true(status == FL_OK || (status == FL_ERR_MEMORY && left < 0));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_may_go_only_where_nobody_listens_in),
        cmocka_unit_test(reads_on_several_threads_share_one_resolve),
        cmocka_unit_test(a_mirror_may_send_files_itself_or_refuse_a_head),
        cmocka_unit_test(a_link_to_the_next_page_cannot_leave_the_hub),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, start, stop_server);
}

#else

int main(void) {
    return 0; /* test_remote.c has what a build without libcurl does */
}

#endif
