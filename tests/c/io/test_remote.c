/* The transport, against a loopback server that plays back replies and records what it is asked. */
#include "support/check.h"

#ifdef FL_HAVE_REMOTE

#include "base/interrupt.h"
#include "io/providers/remote.h"
#include "io/providers/s3.h"
#include "support/playback.h"

#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TAGGED "ETag: \"v1\"\r\n"
#define WHOLE HEAD("200", TAGGED "Content-Length: 10\r\n")
#define PART(range, fields) HEAD("206", "Content-Range: bytes " range "\r\n" fields)
#define REFUSAL(status, code) HEAD(status, "") "<Error><Code>" code "</Code></Error>"
#define PAGE(text) HEAD("200", "") "<ListBucketResult>" text "</ListBucketResult>"
#define LAST "<IsTruncated>false</IsTruncated>"
#define MORE(token)                                                                                \
    "<IsTruncated>true</IsTruncated><NextContinuationToken>" token "</NextContinuationToken>"
#define ENTRY(key)                                                                                 \
    "<Contents><Key>" key "</Key><ETag>&quot;v1&quot;</ETag><Size>10</Size></Contents>"
#define DIGITS "0123456789"

static sem_t ended;
static fl_transfer last;
static fl_error err;

static void on_done(fl_transfer *transfer) {
    (void)transfer;
    sem_post(&ended);
}

static fl_status run(fl_extent extent) {
    fl_free(last.data);
    last = (fl_transfer){.extent = extent, .done = on_done};
    FL_TRY(fl_remote_submit(&last, &err));
    sem_wait(&ended);
    err = last.error;
    return last.status;
}

static fl_status get(const char *uri) {
    return run((fl_extent){.uri = uri, .size_bytes = FL_WHOLE_OBJECT});
}

static fl_status get_range(uint64_t offset, uint64_t size_bytes) {
    return run((fl_extent){.uri = server.object, .offset = offset, .size_bytes = size_bytes});
}

static void assert_gave(fl_status status, const char *text) {
    assert_ok(status, &err);
    assert_int_equal(last.size_bytes, strlen(text));
    assert_memory_equal(last.data, text, last.size_bytes);
    assert_int_equal(last.revision.size_bytes, 10);
}

static uint64_t first_tag(void) {
    return fl_etag_hash(fl_slice_of("v1"));
}

static void ranges_work_whatever_the_server_makes_of_them(void **state) {
    (void)state;
    PLAY(PART("2-4/10", TAGGED "Content-Length: 3\r\n") "234");
    assert_gave(get_range(2, 3), "234");
    assert_true(asked(0, "GET /a%20b ") && asked(0, "Range: bytes=2-4\r") && !asked(0, "AWS4"));
    assert_int_equal(last.revision.tag, first_tag());

    PLAY(WHOLE DIGITS);
    assert_gave(get_range(2, 3), "234");
    assert_gave(get_range(8, 5), "89");
    PLAY(HEAD("200", "") DIGITS);
    assert_gave(get_range(2, 3), "234");
    assert_int_equal(last.revision.tag, 0);
    PLAY(HEAD("200", "Transfer-Encoding: chunked\r\n") "4\r\n0123\r\n6\r\n456789\r\n0\r\n\r\n");
    assert_gave(get_range(3, FL_WHOLE_OBJECT), "3456789");
    PLAY(PART("0-3/10", TAGGED) "0123", PART("4-9/10", TAGGED) "456789");
    assert_gave(get_range(2, 6), "234567");
    PLAY(PART("5-9/10", TAGGED) "56789", WHOLE DIGITS);
    assert_gave(get_range(2, 3), "234");
    PLAY(PART("2-4/*", TAGGED) "234", WHOLE DIGITS);
    assert_gave(get_range(2, 3), "234");
    PLAY(HEAD("200", TAGGED "Content-Length: 3\r\n") "234", WHOLE DIGITS);
    assert_gave(get_range(2, 3), "234");
    PLAY(HEAD("200", TAGGED "Content-Range: bytes 8-9/10\r\nContent-Length: 2\r\n") "89",
         WHOLE DIGITS);
    assert_gave(get_range(8, 5), "89");
    PLAY(REFUSAL("416", "InvalidRange"), WHOLE);
    assert_gave(get_range(10, 3), "");
}

static void a_broken_body_is_resumed_if_it_has_a_tag(void **state) {
    (void)state;
    PLAY(WHOLE "0123", REFUSAL("503", "SlowDown"), PART("4-9/10", TAGGED) "456789");
    assert_gave(get(server.object), DIGITS);
    assert_true(asked(2, "Range: bytes=4-\r") && asked(2, "If-Match: \"v1\"\r"));
    assert_int_equal(last.io.requests, 3);
    assert_int_equal(last.io.retries, 2);
    assert_int_equal(last.io.downloaded_bytes, 10);

    PLAY(HEAD("200", "Content-Length: 10\r\n") "abcd", WHOLE DIGITS);
    assert_gave(get(server.object), DIGITS);
    PLAY(HEAD("200", "") "0123", HEAD("200", "") DIGITS);
    assert_gave(
        run((fl_extent){server.object, 0, FL_WHOLE_OBJECT, {10, 0}, .is_sequential = false}),
        DIGITS);

    assert_int_equal(request_count(), 2);
    PLAY(HEAD("200", "") "0123", HEAD("200", "") DIGITS, HEAD("200", "") "0123",
         HEAD("200", "") DIGITS);
    assert_gave(get(server.object), DIGITS);
    assert_int_equal(request_count(), 4);
    PLAY(HEAD("200", "") DIGITS, HEAD("200", "") "0123");
    assert_fails(get(server.object), &err, FL_ERR_STORAGE, "may be cut short");

    setenv("FEEDLINE_STALL_SECONDS", "0.1", 1);
    PLAY(STALL WHOLE "0123", WHOLE DIGITS);
    assert_gave(get(server.object), DIGITS);
    setenv("FEEDLINE_STALL_SECONDS", "60", 1);
}

static void another_revision_is_never_mixed_in(void **state) {
    (void)state;
    PLAY(WHOLE "0123", REFUSAL("412", "PreconditionFailed"));
    assert_fails(get(server.object), &err, FL_ERR_CHANGED, "has changed");
    assert_null(last.data);
    PLAY(WHOLE "0123", PART("4-9/10", "ETag: \"v2\"\r\n") "efghij");
    assert_fails(get(server.object), &err, FL_ERR_CHANGED, "has changed");
    PLAY(WHOLE DIGITS);
    const fl_revision others[] = {{10, 3}, {11, first_tag()}, {11, 0}};
    for (size_t i = 0; i < FL_COUNT(others); i++)
        assert_fails(run((fl_extent){server.object, 0, 4, others[i], .is_sequential = false}), &err,
                     FL_ERR_CHANGED, "has changed");

    fl_revision revision;
    PLAY(WHOLE);
    assert_ok(fl_remote_stat(server.object, &revision, &err), &err);
    assert_true(revision.tag == first_tag() && asked(0, "HEAD ") && request_count() == 1);
    PLAY(REFUSAL("405", ""), PART("0-0/10", TAGGED) "0");
    assert_ok(fl_remote_stat(server.object, &revision, &err), &err);
    assert_true(revision.tag == first_tag() && revision.size_bytes == 10 && asked(1, "GET "));
}

static void only_what_may_pass_is_tried_again(void **state) {
    (void)state;
    const char *const passing[] = {"",
                                   "HTTP/1.1 200 OK\r\nContent-Le",
                                   REFUSAL("429", ""),
                                   REFUSAL("500", ""),
                                   REFUSAL("502", ""),
                                   REFUSAL("504", ""),
                                   REFUSAL("520", ""),
                                   REFUSAL("524", ""),
                                   REFUSAL("400", "ThrottlingException"),
                                   HEAD("400", "") "<ErrorResponse><Error><Code>Throttling</Code>",
                                   REFUSAL("200", "InternalError"),
                                   REFUSAL("400", "RequestTimeout"),
                                   REFUSAL("400", "ExpiredToken"),
                                   HEAD("400", "Content-Length: 99\r\n") "<Error>"};
    for (size_t i = 0; i < FL_COUNT(passing); i++) {
        PLAY(passing[i], WHOLE DIGITS);
        assert_gave(get("s3://b/k"), DIGITS);
    }
    const struct {
        const char *reply, *words;
        fl_status status;
        int os_error;
    } final[] = {
        {REFUSAL("404", "NoSuchKey"), "object does not exist", FL_ERR_IO, ENOENT},
        {REFUSAL("404", "NoSuchBucket"), "bucket does not exist", FL_ERR_STORAGE, ENOENT},
        {REFUSAL("403", "AccessDenied"), "denied (HTTP 403 AccessDenied)", FL_ERR_STORAGE, EACCES},
        {REFUSAL("400", "a secret=1"), "answers HTTP 400", FL_ERR_STORAGE, 0},
        {HEAD("204", ""), "answers HTTP 204", FL_ERR_STORAGE, 0},
        {REFUSAL("200", "AccessDenied"), "answers HTTP 200 AccessDenied", FL_ERR_STORAGE, 0},
        {HEAD("200", TAGGED "Content-Encoding: br\r\n"), "Content-Encoding", FL_ERR_STORAGE, 0},
        {HEAD("200", TAGGED "Content-Encoding: gzip\r\n") DIGITS, "not whole gzip", FL_ERR_STORAGE,
         0},
        {HEAD("200", "Content-Length: 3000000000\r\n"), "limit", FL_ERR_LIMIT, 0},
    };
    for (size_t i = 0; i < FL_COUNT(final); i++) {
        PLAY(final[i].reply);
        assert_fails(get("s3://b/k"), &err, final[i].status, final[i].words);
        assert_int_equal(err.os_error, final[i].os_error);
        assert_null(strstr(err.message, "secret"));
        assert_int_equal(request_count(), 1);
    }
    setenv("FEEDLINE_RETRY_SECONDS", "0.05", 1);
    PLAY(REFUSAL("503", "SlowDown"));
    assert_fails(get("s3://b/k"), &err, FL_ERR_STORAGE, "at last with: HTTP 503 SlowDown");
    setenv("FEEDLINE_RETRY_SECONDS", "5m", 1);
    assert_fails(get("s3://b/k"), &err, FL_ERR_STORAGE, "FEEDLINE_RETRY_SECONDS is '5m'");
    setenv("FEEDLINE_RETRY_SECONDS", "60", 1);
}

static void redirects_are_followed_and_regions_learnt(void **state) {
    (void)state;
    PLAY(HEAD("302", "ETag: \"no\"\r\nLocation: /moved\r\nContent-Length: 3\r\n") "bad",
         WHOLE DIGITS);
    assert_gave(get(server.object), DIGITS);
    assert_true(asked(1, "GET /moved ") && last.revision.tag == first_tag());
    PLAY(HEAD("302", "Location: file:///dev/null\r\n"));
    assert_fails(get(server.object), &err, FL_ERR_STORAGE, "less secure");

    PLAY(HEAD("301", "x-amz-bucket-region: eu-west-1\r\n"), WHOLE DIGITS);
    assert_gave(get("s3://far/x/../y"), DIGITS);
    assert_gave(get("s3://far/a+b 100%"), DIGITS);
    assert_true(asked(0, "/us-east-1/") && asked(1, "/eu-west-1/") && asked(2, "/eu-west-1/"));
    assert_true(asked(1, "GET /far/x/../y ") && asked(2, "GET /far/a%2Bb%20100%25 "));
    PLAY(HEAD("400", "") "<Error><Region>ap-south-1</Region></Error>", WHOLE DIGITS);
    assert_gave(get("s3://far/k"), DIGITS);
    assert_true(asked(1, "/ap-south-1/"));

    PLAY(REFUSAL("400", "IllegalLocationConstraintException"), REFUSAL("503", ""),
         HEAD("400", "x-amz-bucket-region: af-south-1\r\n"), WHOLE DIGITS);
    assert_gave(get("s3://far/k"), DIGITS);
    assert_true(asked(2, "HEAD /far/ ") && asked(3, "GET /far/k ") && asked(3, "/af-south-1/"));
    PLAY(HEAD("307", "Location: /elsewhere\r\n"));
    assert_fails(get("s3://far/k"), &err, FL_ERR_STORAGE, "a redirect");
    assert_int_equal(request_count(), 3);
}

/* No request is made here. The signature is the one that botocore gives the same request. */
static void addresses_and_signatures_are_those_of_aws(void **state) {
    (void)state;
    const struct {
        const char *endpoint, *style, *region, *uri, *host, *path;
    } cases[] = {
        {"", "", "cn-north-1", "s3://b", "b.s3.cn-north-1.amazonaws.com.cn", "/"},
        {"", "", "eu-west-1", "s3://b.c/k", "s3.eu-west-1.amazonaws.com", "/b.c/k"},
        {"", "path", "eu-west-1", "s3://b/k", "s3.eu-west-1.amazonaws.com", "/b/k"},
        {"https://h:9/s3", "", "auto", "s3://b/k", "h:9", "/s3/b/k"},
        {"https://h", "virtual", "auto", "s3://b/k", "b.h", "/k"},
        {"", "", "eu-west-1", "s3://b/x/../a b", "b.s3.eu-west-1.amazonaws.com", "/x/../a%20b"},
    };
    fl_arena arena = {0};
    fl_attempt attempt = {.method = "GET"};
    for (size_t i = 0; i < FL_COUNT(cases); i++) {
        fl_s3_options options = {.addressing_style = cases[i].style};
        attempt.settings = &(fl_settings){.endpoint = cases[i].endpoint, .own = &options};
        attempt.uri = fl_uri_split(cases[i].uri);
        attempt.region = cases[i].region;
        attempt.query = "list-type=2&prefix=a%2F";
        attempt.url = fl_s3_provider.address(&attempt, &arena);
        assert_string_equal(attempt.url, fl_arena_print(&arena, "https://%s%s?%s", cases[i].host,
                                                        cases[i].path, attempt.query));
    }
    const char *lines[FL_MAX_AUTH_HEADERS];
    assert_true(
        fl_s3_sign(&attempt, &(fl_keys){"id", "secret", "token"}, 1700000000, lines, &arena));
    assert_string_equal(
        strstr(lines[0], "Signature="),
        "Signature=9727a4e9cdc15c543aeb971bce87dae7453ca166d561984ef3f6196b6148f6a7");
    fl_arena_free(&arena);
}

static bool same_object(const char *a, const char *b) {
    return fl_remote_identity(a).low == fl_remote_identity(b).low;
}

static void an_identity_has_the_account_and_no_signature(void **state) {
    (void)state;
    assert_true(same_object("http://h/k", "http://h/k#part"));
    assert_false(same_object("http://u:p@h/k", "http://h/k"));
    assert_false(same_object("http://token:a@h/k", "http://token:b@h/k"));
    assert_false(same_object("http://h/k?sig=1", "http://h/k?sig=2"));
    assert_false(same_object("http://h/k?sig=1&st=1", "http://h/k?sig=1&st=2"));
    assert_false(same_object("http://h/k?signature=1", "http://h/k?signature=2"));
    assert_true(same_object("http://h/k?sv=1&se=1&sig=1", "http://h/k?sv=1&se=2&sig=2"));
    assert_true(same_object("http://h/k?Key-Pair-Id=a&Expires=1&Signature=1",
                            "http://h/k?Key-Pair-Id=a&Expires=2&Signature=2"));
#define SIGNED_BY(key) "http://h/k?X-Amz-Signature=1&X-Amz-Credential=" key
    assert_true(same_object(SIGNED_BY("A%2F20260101"), SIGNED_BY("A%2F20260102")));
    assert_false(same_object(SIGNED_BY("A%2F20260101"), SIGNED_BY("B%2F20260101")));
    assert_true(
        same_object(SIGNED_BY("A&X-Amz-Security-Token=1"), SIGNED_BY("B&X-Amz-Security-Token=2")));
    assert_true(same_object("http://h/k?X-Amz-Date=1&v=2&X-Amz-Signature=3", "http://h/k?v=2"));
    assert_false(same_object("http://h/k?KeyName=a&Signature=1&id=1",
                             "http://h/k?KeyName=a&Signature=1&id=2"));
    assert_false(same_object("http://h/k?st=1", "http://h/k?st=2"));
    assert_false(same_object("s3://b/k?1", "s3://b/k?2"));
    fl_hash128 here = fl_remote_identity("s3://b/k");
    setenv("AWS_ENDPOINT_URL", "http://h", 1);
    /* If this changes, users' caches start empty. */
    assert_int_equal(fl_remote_identity("s3://b/k").low, UINT64_C(0xca329b6bedc1477));
    assert_int_not_equal(here.low, fl_remote_identity("s3://b/k").low);
    setenv("AWS_ENDPOINT_URL", server.url, 1);
}

static fl_status list(fl_objects *objects) {
    fl_objects_free(objects);
    return fl_remote_list("s3://b/p/", NULL, NULL, objects, &err);
}

static void a_listing_is_whole_and_sorted_or_an_error(void **state) {
    (void)state;
    fl_objects objects = {0};
    PLAY(REFUSAL("200", "InternalError"), PAGE(ENTRY("p/a") LAST));
    assert_ok(list(&objects), &err);
    PLAY(PAGE(ENTRY("p/x/../y") ENTRY("p/a%2Bb") MORE("t/1=") "<EncodingType>url</EncodingType>"),
         PAGE(MORE("2")), PAGE("<EncodingType>url</EncodingType>" ENTRY("p/a+b") MORE("3")),
         PAGE(ENTRY("p/100%") LAST));
    assert_ok(list(&objects), &err);
    assert_true(
        asked(1, "?continuation-token=t%2F1%3D&encoding-type=url&list-type=2&prefix=p%2F "));
    const char names[] = "100%\0a b\0a+b\0x/../y";
    assert_int_equal(fl_strings_text_bytes(&objects.names), sizeof names);
    assert_memory_equal(objects.names.bytes, names, sizeof names);
    assert_true(objects.revisions[3].tag == first_tag() && objects.revisions[3].size_bytes == 10);

    const char *const bad[][2] = {
        {HEAD("200", "") "<html></html>", "no valid listing"},
        {HEAD("200", "") "<ListBucketResult>" LAST ENTRY("p/a"), "no valid listing"},
        {PAGE(ENTRY("p/a")), "no valid listing"},
        {PAGE("<EncodingType>url</EncodingType>" ENTRY("p/%00") LAST), "no valid listing"},
        {PAGE(MORE("")), "no way to go on"},
        {PAGE(MORE("1")), "circle"},
        {PAGE(ENTRY("q") LAST), "not asked for"},
    };
    for (size_t i = 0; i < FL_COUNT(bad); i++) {
        PLAY(bad[i][0]);
        assert_fails(list(&objects), &err, FL_ERR_STORAGE, bad[i][1]);
    }
    fl_objects_free(&objects);
}

static void an_upload_that_fails_at_its_end_is_aborted(void **state) {
    (void)state;
    static uint8_t large[(16 << 20) + 1];
    PLAY(HEAD("200", "") "<InitiateMultipartUploadResult><UploadId>a/b</UploadId>"
                         "</InitiateMultipartUploadResult>",
         HEAD("200", TAGGED), HEAD("200", TAGGED), HEAD("200", TAGGED),
         REFUSAL("200", "InternalError"), REFUSAL("200", "InvalidPart"), HEAD("204", ""));
    assert_fails(fl_remote_put("s3://b/k", (fl_bytes){large, sizeof large}, &err), &err,
                 FL_ERR_STORAGE, "InvalidPart");
    assert_true(asked(5, "POST /b/k?uploadId=a%2Fb ") && asked(6, "DELETE /b/k?uploadId=a%2Fb "));
}

static sem_t may_answer;

static fl_status give_keys(void *calls, fl_credentials *out, fl_error *error) {
    sem_wait(&may_answer);
    int number = ++*(atomic_int *)calls;
    *out = (fl_credentials){.access_key = "role", .secret_key = "secret"};
    snprintf(out->session_token, sizeof out->session_token, "token%d", number);
    return number < 3 ? FL_OK : fl_fail(error, FL_ERR_CALLBACK, "the role is gone");
}

static void the_callback_renews_keys_and_holds_up_no_other_request(void **state) {
    (void)state;
    static atomic_int calls;
    fl_set_credentials_callback(give_keys, &calls);
    PLAY(WHOLE DIGITS);
    assert_gave(get("s3://b/k"), DIGITS);
    assert_true(asked(0, "Credential=id/"));

    setenv("AWS_ACCESS_KEY_ID", "", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "", 1);
    PLAY(WHOLE DIGITS, REFUSAL("400", "ExpiredToken"), WHOLE DIGITS,
         REFUSAL("400", "ExpiredToken"));
    fl_transfer waiting = {.extent = {.uri = "s3://b/k", .size_bytes = 4}, .done = on_done};
    assert_ok(fl_remote_submit(&waiting, &err), &err);
    assert_gave(get(server.object), DIGITS);
    for (int i = 0; i < 3; i++)
        sem_post(&may_answer);
    sem_wait(&ended);
    assert_ok(waiting.status, &waiting.error);
    fl_free(waiting.data);
    assert_true(asked(1, "security-token: token1\r") && asked(2, "security-token: token2\r"));
    assert_fails(get("s3://b/k"), &err, FL_ERR_STORAGE, "credentials: the role is gone");
    assert_int_equal(calls, 3);

    fl_set_credentials_callback(NULL, NULL);
    PLAY(WHOLE DIGITS);
    assert_gave(get("s3://b/k"), DIGITS);
    assert_false(asked(0, "Authorization"));
}

static void waits_can_be_cancelled_and_interrupted(void **state) {
    (void)state;
    enum {
        COUNT = 600 /* more than run at once */
    };
    fl_transfer *transfers = fl_alloc(COUNT, sizeof *transfers);
    PLAY(STALL);
    for (int i = 0; i < COUNT; i++) {
        transfers[i] =
            (fl_transfer){.extent = {.uri = server.object, .size_bytes = 1}, .done = on_done};
        assert_ok(fl_remote_submit(&transfers[i], &err), &err);
    }
    atomic_bool is_interrupted = true;
    fl_interrupt_on(&is_interrupted);
    assert_fails(fl_remote_stat(server.object, &(fl_revision){0}, &err), &err, FL_ERR_INTERRUPTED,
                 "interrupted");
    fl_interrupt_on(NULL);
    for (int i = COUNT; i--;)
        fl_remote_cancel(&transfers[i]);
    for (int i = 0; i < COUNT; i++)
        sem_wait(&ended);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(transfers[i].status, FL_ERR_INTERRUPTED);
        fl_remote_cancel(&transfers[i]);
    }
    fl_free(transfers);
}

typedef struct traced {
    fl_transfer transfer;
    pthread_t thread;
} traced;

static void note_thread(fl_transfer *transfer) {
    ((traced *)transfer)->thread = pthread_self();
    sem_post(&ended);
}

/* The server ignores ranges, so the threads also have to share the one body that it sends. */
static size_t count_transfers_off_the_first_thread(size_t at_once, const char *name) {
    enum {
        COUNT = 64,
        PART_BYTES = 4096
    };
    static char reply[256 + COUNT * PART_BYTES];
    static char *body;
    if (!body) { /* the server may still be sending it */
        body = reply +
               sprintf(reply, HEAD("200", TAGGED "Content-Length: %d\r\n"), COUNT * PART_BYTES);
        for (size_t i = 0; i < COUNT; i++)
            memset(body + i * PART_BYTES, '0' + (int)i, PART_BYTES);
    }
    PLAY(reply);
    char uri[128];
    snprintf(uri, sizeof uri, "s3://%s/k", name);
    traced *reads = fl_alloc_zeroed(COUNT, sizeof *reads);
    for (size_t first = 0; first < COUNT; first += at_once) {
        pthread_mutex_lock(&server.lock); /* so that none ends before the last has begun */
        for (size_t i = first; i < first + at_once; i++) {
            fl_revision revision = {(uint64_t)COUNT * PART_BYTES, first_tag()};
            reads[i].transfer =
                (fl_transfer){.extent = {uri, i * PART_BYTES, PART_BYTES, .revision = revision},
                              .done = note_thread};
            assert_ok(fl_remote_submit(&reads[i].transfer, &err), &err);
        }
        pthread_mutex_unlock(&server.lock);
        for (size_t i = 0; i < at_once; i++)
            sem_wait(&ended);
    }
    size_t others = 0;
    for (size_t i = 0; i < COUNT; i++) {
        assert_ok(reads[i].transfer.status, &reads[i].transfer.error);
        assert_memory_equal(reads[i].transfer.data, body + i * PART_BYTES, PART_BYTES);
        fl_free(reads[i].transfer.data);
        others += !pthread_equal(reads[i].thread, reads[0].thread);
    }
    fl_free(reads);
    assert_int_equal(request_count(), 1);
    return others;
}

static void many_requests_are_spread_over_threads_and_few_are_not(void **state) {
    (void)state;
    assert_in_range(count_transfers_off_the_first_thread(64, "many"), 32, 63);
    assert_int_equal(count_transfers_off_the_first_thread(4, "few"), 0);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    PLAY(PAGE(ENTRY("p/cat/1.jpg") ENTRY("p/dog/a/2.jpg") LAST));
    fl_folder_options options = FL_FOLDER_OPTIONS_INIT;
    options.refresh = true;
    for (int64_t count = 0, left = -1; left < 0; count++) {
        fl_dataset *data;
        fl_fault_after(count);
        fl_status status = fl_dataset_image_folder("s3://b/p", &options, &data, &err);
        left = fl_fault_after(-1);
        assert_true(status == FL_OK || (status == FL_ERR_MEMORY && left < 0));
        fl_dataset_release(data);
    }
}

int main(void) {
    fl_network_assumed_cores = 4;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_work_whatever_the_server_makes_of_them),
        cmocka_unit_test(a_broken_body_is_resumed_if_it_has_a_tag),
        cmocka_unit_test(another_revision_is_never_mixed_in),
        cmocka_unit_test(only_what_may_pass_is_tried_again),
        cmocka_unit_test(redirects_are_followed_and_regions_learnt),
        cmocka_unit_test(addresses_and_signatures_are_those_of_aws),
        cmocka_unit_test(an_identity_has_the_account_and_no_signature),
        cmocka_unit_test(a_listing_is_whole_and_sorted_or_an_error),
        cmocka_unit_test(an_upload_that_fails_at_its_end_is_aborted),
        cmocka_unit_test(many_requests_are_spread_over_threads_and_few_are_not),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(the_callback_renews_keys_and_holds_up_no_other_request),
        cmocka_unit_test(waits_can_be_cancelled_and_interrupted),
    };
    sem_init(&ended, 0, 0);
    sem_init(&may_answer, 0, 0);
    return cmocka_run_group_tests(tests, start_server, stop_server);
}

#else

static void a_build_without_libcurl_names_what_it_lacks(void **state) {
    (void)state;
    fl_dataset *data;
    fl_error err;
    assert_fails(fl_dataset_manifest("https://user:password@host/m.csv?key", NULL, &data, &err),
                 &err, FL_ERR_UNSUPPORTED, "https://host/m.csv?: this build cannot");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_build_without_libcurl_names_what_it_lacks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#endif
