/* A provider that the library does not have, with a bearer token, page links, versions and rate
 * limits of its own, works for sources through the table alone. */
#include "support/check.h"

#ifdef FL_HAVE_REMOTE

#include "base/thread.h"
#include "io/providers/remote.h"
#include "io/store.h"
#include "support/playback.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void configure(fl_settings *settings) {
    settings->endpoint = settings->realm = server.url;
}

static fl_status check(const fl_uri *uri, bool is_listing, fl_error *err) {
    return uri->path.size || is_listing ? FL_OK : fl_fail(err, FL_ERR_ARGUMENT, "name a file");
}

static const char *address(const fl_attempt *attempt, fl_arena *arena) {
    const char *path = fl_uri_encode(attempt->uri.path, "/", arena);
    return fl_arena_print(arena, "%s/%s/%.*s%s%s", attempt->settings->endpoint,
                          path[0] ? "files" : "tree", FL_SHOWN(attempt->uri.host), path,
                          attempt->query);
}

static bool authorize(const fl_attempt *attempt, const fl_keys *keys,
                      const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena) {
    (void)attempt;
    headers[0] = fl_arena_print(arena, "Authorization: Bearer %s", keys->session_token);
    return headers[0];
}

static void classify(fl_refusal *refusal) {
    fl_slice reset = fl_header(refusal->headers, "ratelimit-reset");
    if (reset.size) {
        refusal->kind = FL_REFUSAL_TRANSIENT;
        refusal->pause_seconds = strtoull(reset.data, NULL, 10);
    } else if (refusal->status == 401) {
        refusal->kind = FL_REFUSAL_EXPIRED;
    }
    if (fl_header(refusal->headers, "x-no-box").size)
        refusal->missing = "box";
    refusal->advice = "ask the owner";
}

static const char *list_query(const fl_page_request *request, fl_arena *arena) {
    return request->token[0] ? fl_arena_print(arena, "%s", request->token)
                             : fl_arena_print(arena, "?under=%.*s", FL_SHOWN(request->prefix));
}

/* A page has one object, as "KEY VERSION". Each has 10 bytes. */
static fl_status parse_page(fl_bytes body, const fl_strings *headers, fl_page *out, fl_error *err) {
    const char *key = (const char *)body.data, *space = memchr(key, ' ', body.size);
    fl_revision revision = {10, fl_etag_hash(fl_slice_between(space + 1, key + body.size))};
    out->revisions = fl_clone(&revision, 1, sizeof revision);
    sscanf(fl_header(headers, "link").data, "<%100[^>]", out->token);
    return fl_strings_add(&out->keys, fl_slice_between(key, space)) ? FL_OK : fl_fail_memory(err);
}

static const fl_provider boxes = {
    .schemes = {"box"},
    .credentials_name = "box tokens",
    .follows_redirects = true,
    .revision_header = "x-version",
    .configure = configure,
    .check = check,
    .address = address,
    .authorize = authorize,
    .classify = classify,
    .list_query = list_query,
    .parse_page = parse_page,
};

static fl_status give_token(void *calls, fl_credentials *out, fl_error *err) {
    (void)err;
    snprintf(out->session_token, sizeof out->session_token, "token%d", ++*(atomic_int *)calls);
    return FL_OK;
}

static int start(void **state) {
    static atomic_int calls;
    fl_provider_register(&boxes);
    fl_settings_set_callback(&boxes, give_token, &calls);
    return start_server(state);
}

#define SIZED(fields, text) HEAD("200", fields "Content-Length: 10\r\n") text
#define OBJECT(version) SIZED("ETag: \"other\"\r\nX-Version: " version "\r\n", "0123456789")
#define PART(range) HEAD("206", "X-Version: 7\r\nContent-Range: bytes " range "/10\r\n")

static fl_error err;

static fl_status read_row(const fl_dataset *data, int64_t row) {
    fl_sample *sample;
    FL_TRY(fl_dataset_get(data, row, &sample, &err));
    const fl_value *image = fl_sample_get(sample, "image");
    assert_memory_equal(image->data, "0123456789", 10);
    fl_sample_release(sample);
    return FL_OK;
}

static void a_source_is_listed_and_read_through_the_cache(void **state) {
    (void)state;
    PLAY(SIZED("Link: <?page=2>; rel=\"next\"\r\n", "p/a/.jpg 7"), HEAD("401", ""),
         SIZED("Link: <?page=3>; rel=\"next\"\r\n", "p/b/#.bm 7"), SIZED("", "p/b/?.bm 7"));
    fl_objects objects;
    assert_ok(fl_remote_list("box://mine/p/", NULL, NULL, &objects, &err), &err);
    assert_int_equal(objects.names.count, 3);
    fl_objects_free(&objects);
    assert_true(asked(0, "GET /tree/mine?under=p/ ") && asked(0, "Bearer token1\r"));
    assert_true(asked(2, "GET /tree/mine?page=2 ") && asked(2, "Bearer token2\r"));

#define PAGE(fields, text) HEAD("200", fields) text
    PLAY(PAGE("Link: <?page=2>\r\n", "p/cat/a?.jpg 7"), PAGE("", "p/dog/b.jpg 8"));
    fl_dataset *data;
    assert_ok(fl_dataset_image_folder("box://mine/p", NULL, &data, &err), &err);
    PLAY(OBJECT("7"));
    assert_ok(read_row(data, 0), &err);
    assert_ok(read_row(data, 0), &err);
    assert_true(request_count() == 1 && asked(0, "GET /files/mine/p/cat/a%3F.jpg "));
    PLAY(OBJECT("9"), PAGE("", "p/dog/b.jpg 9"));
    assert_fails(read_row(data, 1), &err, FL_ERR_CHANGED, "has changed");
    fl_dataset_release(data);
}

static void read_part(const char *uri, uint64_t offset) {
    fl_awaited read = {
        .transfer.extent = {uri, offset, 2, .revision = {10, fl_etag_hash(fl_slice_of("7"))}}};
    assert_ok(fl_awaited_run(&read, &err), &err);
    assert_memory_equal(read.transfer.data, &"0123456789"[offset], 2);
    fl_awaited_free(&read);
}

static void a_signed_redirect_is_kept_until_it_expires_and_gets_no_token(void **state) {
    (void)state;
    char redirect[128]; /* to the same server, under another name */
    snprintf(redirect, sizeof redirect, HEAD("302", "Location: http://localhost%s/signed\r\n"),
             strrchr(server.url, ':'));
    PLAY(redirect, PART("0-1") "01", PART("2-3") "23", HEAD("403", ""), redirect, PART("4-5") "45");
    for (uint64_t offset = 0; offset < 6; offset += 2)
        read_part("box://mine/far", offset);
    for (size_t i = 0; i < 6; i++) {
        bool is_first_url = i == 0 || i == 4;
        assert_true(asked(i, is_first_url ? "GET /files/mine/far " : "GET /signed "));
        assert_int_equal(asked(i, "Bearer"), is_first_url);
    }

    const char *within = HEAD("302", "Location: /moved\r\n");
    PLAY(within, PART("0-1") "01", within, PART("2-3") "23");
    read_part("box://mine/near", 0);
    read_part("box://mine/near", 2);
    for (size_t i = 0; i < 4; i++)
        assert_true(asked(i, "Bearer"));
}

static void the_provider_says_what_an_error_means(void **state) {
    (void)state;
    int64_t start_ns = fl_now_ns();
    PLAY(HEAD("403", "RateLimit-Reset: 1\r\n"), PART("0-1") "01");
    read_part("box://mine/busy", 0);
    assert_true(fl_now_ns() - start_ns >= FL_NS_PER_SECOND);

    fl_revision revision;
    PLAY(HEAD("403", ""));
    assert_fails(fl_store_stat("box://mine/k", &revision, &err), &err, FL_ERR_STORAGE,
                 "denied (HTTP 403); ask the owner");
    PLAY(HEAD("404", "X-No-Box: 1\r\n"));
    assert_fails(fl_store_stat("box://mine/k", &revision, &err), &err, FL_ERR_STORAGE,
                 "the box does not exist");
    assert_int_equal(err.os_error, ENOENT);
}

static void the_table_says_what_a_scheme_can_do(void **state) {
    (void)state;
    assert_true(fl_remote_can_list("box://a") && !fl_remote_can_list("https://a"));
    assert_ok(fl_remote_check_writable("s3://a/b", &err), &err);
    assert_fails(
        fl_remote_check_writable("box://a/b", &err), &err, FL_ERR_ARGUMENT,
        "box://a/b: box:// cannot be written to; give a local path or s3:// or gs:// or az://");
    assert_fails(fl_store_check("crate://a", &err), &err, FL_ERR_UNSUPPORTED, "or box://");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_source_is_listed_and_read_through_the_cache),
        cmocka_unit_test(a_signed_redirect_is_kept_until_it_expires_and_gets_no_token),
        cmocka_unit_test(the_provider_says_what_an_error_means),
        cmocka_unit_test(the_table_says_what_a_scheme_can_do),
    };
    return cmocka_run_group_tests(tests, start, stop_server);
}

#else

int main(void) {
    return 0; /* test_remote.c has what a build without libcurl does */
}

#endif
