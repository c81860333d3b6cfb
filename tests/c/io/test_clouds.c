/* gs:// and az:// from C, against a server that plays back replies. Python's tests have servers
 * that check what they are asked. */
#include "support/check.h"

#if defined(FL_HAVE_REMOTE) && defined(FL_HAVE_JSON)

#include "io/providers/remote.h"
#include "support/playback.h"

#include <stdio.h>
#include <stdlib.h>

#define AZURE_PAGE                                                                                 \
    HEAD("200", "")                                                                                \
    "<EnumerationResults><Blobs><Blob><Name>p/cat/1.jpg</Name><Properties><Etag>0x1</Etag>"        \
    "<Content-Length>3</Content-Length></Properties></Blob></Blobs><NextMarker/>"                  \
    "</EnumerationResults>"
#define GOOGLE_PAGE                                                                                \
    HEAD("200", "")                                                                                \
    "{\"kind\": \"storage#objects\", \"items\": [{\"name\": \"p/cat/1.jpg\", \"size\": \"3\", "    \
    "\"generation\": \"7\"}]}"

static fl_error err;

static int start(void **state) {
    int status = start_server(state);
    setenv("STORAGE_EMULATOR_HOST", server.url, 1);
    setenv("AZURE_STORAGE_SERVICE_ENDPOINT", server.url, 1);
    setenv("AZURE_STORAGE_ACCOUNT", "a", 1);
    return status;
}

static fl_status open_folder(const char *root) {
    fl_folder_options options = FL_FOLDER_OPTIONS_INIT;
    options.refresh = true;
    fl_dataset *data;
    FL_TRY(fl_dataset_image_folder(root, &options, &data, &err));
    fl_dataset_release(data);
    return FL_OK;
}

static fl_status give_token(void *calls, fl_credentials *out, fl_error *error) {
    (void)error;
    snprintf(out->session_token, sizeof out->session_token, "token%d", ++*(atomic_int *)calls);
    return FL_OK;
}

static void a_callback_gives_and_renews_the_tokens_of_its_scheme(void **state) {
    (void)state;
    static atomic_int calls;
    assert_fails(fl_set_credentials_callback_for("ftp", give_token, &calls, &err), &err,
                 FL_ERR_ARGUMENT, "need a scheme");
    assert_ok(fl_set_credentials_callback_for("abfs", give_token, &calls, &err), &err);
    PLAY(HEAD("401", ""), AZURE_PAGE);
    assert_ok(open_folder("az://c/p"), &err);
    assert_true(asked(0, "Bearer token1\r") && asked(1, "Bearer token2\r"));
    assert_ok(fl_set_credentials_callback_for("az", NULL, NULL, &err), &err);
}

static fl_status put(const char *uri) {
    return fl_remote_put(uri, (fl_bytes){(const uint8_t *)"abc", 3}, &err);
}

static void fail_each_allocation(fl_status (*run)(const char *uri), const char *uri) {
    for (int64_t count = 0, left = -1; left < 0; count++) {
        char text[32]; /* so that the settings are made anew */
        snprintf(text, sizeof text, "%d", (int)count);
        setenv("GOOGLE_CLOUD_PROJECT", text, 1);
        fl_fault_after(count);
        fl_status status = run(uri);
        left = fl_fault_after(-1);
        assert_true(status == FL_OK || (status == FL_ERR_MEMORY && left < 0));
    }
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    setenv("AZURE_STORAGE_KEY", "a2V5", 1);
    PLAY(AZURE_PAGE);
    fail_each_allocation(open_folder, "az://c/p");
    assert_true(asked(0, "Authorization: SharedKey a:"));
    PLAY(GOOGLE_PAGE);
    fail_each_allocation(open_folder, "gs://b/p");
    PLAY(HEAD("201", "Content-Length: 0\r\n"));
    fail_each_allocation(put, "az://c/x");
    fail_each_allocation(put, "gs://b/x");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_callback_gives_and_renews_the_tokens_of_its_scheme),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, start, stop_server);
}

#else

int main(void) {
    return 0;
}

#endif
