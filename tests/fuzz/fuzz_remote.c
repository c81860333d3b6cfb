/* What a server or a user hands to the transport: a listing or an error of S3, Google or Azure, a
 * reply, an AWS file, a stored listing or a URI, as the first byte says. No request is ever made.
 */
#include "io/providers/remote.h"
#include "io/providers/s3_profile.h"
#include "io/providers/uri.h"

#include <stdlib.h>
#include <string.h>

static void check_strings(const fl_strings *strings) {
    for (size_t i = 0; i < strings->count; i++)
        if (strlen(fl_strings_get(strings, i).data) != fl_strings_get(strings, i).size)
            abort();
}

static void check_objects(const fl_strings *names, const fl_revision *revisions) {
    check_strings(names);
    volatile uint64_t sink = names->count ? revisions[names->count - 1].tag : 0;
    (void)sink;
}

#ifdef FL_HAVE_REMOTE
#include "io/http/request.h"
#include "io/providers/s3.h"

static void read_page(const fl_provider *provider, fl_bytes body) {
    fl_page page = {0};
    if (provider->parse_page(body, NULL, &page, NULL) == FL_OK) {
        check_objects(&page.keys, page.revisions);
        check_strings(&page.prefixes);
        if (!memchr(page.token, 0, sizeof page.token))
            abort();
    }
    fl_page_free(&page);
}

/* It also goes through the provider's check of a URI, and its address. */
static void read_connection_string(const char *text, const char *uri, fl_arena *arena) {
    fl_settings settings = {.endpoint = "", .keys = {"", "", ""}};
    settings.options = (const char *const[]){"connection_string", text, NULL};
    fl_azure_provider.configure(&settings);
    fl_attempt attempt = {&settings, fl_uri_split(uri), "GET", .query = ""};
    const char *headers[FL_MAX_AUTH_HEADERS] = {0};
    if (!settings.problem && attempt.uri.provider == &fl_azure_provider &&
        fl_azure_provider.check(&attempt.uri, true, NULL) == FL_OK &&
        !fl_azure_provider.find_problem(&attempt.uri, &settings) &&
        (!(attempt.url = fl_azure_provider.address(&attempt, arena)) ||
         !fl_azure_provider.authorize(&attempt, &settings.keys, headers, arena) ||
         (headers[0] && strpbrk(headers[0], "\r\n"))))
        abort();
    fl_arena_free(&settings.arena);
}

static void read_xml(fl_bytes xml) {
    read_page(&fl_s3_provider, xml);
    fl_refusal refusal = {.status = 400, .headers = &(fl_strings){0}, .body = xml};
    fl_s3_provider.classify(&refusal);
    if (strpbrk(refusal.code, " =") || (refusal.region[0] && !fl_s3_is_region(refusal.region)))
        abort();
    char code[16];
    if (!fl_xml_find(xml, "Error", "Code", code, sizeof code) && code[0])
        abort();
}

/* Line by line, as libcurl would pass it on. */
static void read_reply(char *text, size_t size, uint8_t choice) {
    fl_transfer transfer = {.extent = {.offset = choice & 3, .size_bytes = choice >> 2}};
    fl_request request = {.transfer = &transfer,
                          .uri = fl_uri_split("http://host/name"),
                          .object = 1,
                          .phase = FL_ASK_BODY};
    bool goes_on = true;
    for (size_t at = 0, part; goes_on && at < size; at += part) {
        const char *end = memchr(text + at, '\n', size - at);
        part = end ? (size_t)(end + 1 - text) - at : size - at;
        goes_on = (request.reply.has_head ? fl_reply_on_body : fl_reply_on_header)(
                      text + at, 1, part, &request) == part;
    }
    if (request.reply.may_be_error)
        fl_reply_accept_held(&request);
    if (transfer.status == FL_OK && request.reply.is_accepted &&
        fl_reply_end(&request, true) == FL_OK) {
        uint64_t total = transfer.revision.size_bytes, offset = transfer.extent.offset;
        if (transfer.size_bytes !=
            FL_MIN(transfer.extent.size_bytes, total - FL_MIN(offset, total)))
            abort();
    }
    fl_reply_free(&request);
    fl_saved_bodies_drop_all();
    fl_strings_free(&request.headers);
    fl_free(transfer.data);
}
#endif

static void read_profile(fl_slice text, bool is_config) {
    fl_profile profile = {0};
    fl_profile_read(&profile, text, is_config, "default");
    const fl_slice values[] = {profile.in_config.access_key, profile.in_credentials.session_token,
                               profile.region, profile.s3_endpoint, profile.addressing_style};
    for (size_t i = 0; i < FL_COUNT(values); i++)
        if (values[i].size && (!profile.is_found || memchr(values[i].data, '\n', values[i].size)))
            abort();
}

static void read_uri(char *text, fl_arena *arena) {
    fl_uri uri = fl_uri_split(text);
    size_t length = strlen(text);
    if (uri.scheme.size + (uri.scheme.size ? 3 : 0) + uri.options.size + uri.user.size +
            uri.host.size + uri.path.size + uri.query.size !=
        length)
        abort();
    fl_uri_hash_query(0, &uri);
    fl_uri_hash_access(0, &uri);
    fl_uri_names_gzip(&uri);
    fl_uri_join(fl_slice_of(text), &uri.path, 1, arena);
    if (strlen(fl_shown_uri(text, arena)) > length + 3)
        abort();
    fl_hide_secrets(text);
    if (strlen(text) > length)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    if (size_bytes < 2)
        return 0;
    fl_bytes rest = {data + 2, size_bytes - 2};
    fl_arena arena = {0};
    fl_objects objects = {0};
    char *text = fl_arena_copy(&arena, rest.data, rest.size);
    switch (data[0] % 8) {
    case 0:
        read_profile((fl_slice){(const char *)rest.data, rest.size}, data[1] & 1);
        break;
    case 1:
        read_uri(text, &arena);
        break;
    case 2:
        if (fl_objects_parse(rest, &objects))
            check_objects(&objects.names, objects.revisions);
        break;
#ifdef FL_HAVE_REMOTE
    case 3:
        read_xml(rest);
        break;
    case 4:
        read_reply(text, rest.size, data[1]);
        break;
    case 5:
        read_page(&fl_gcs_provider, rest);
        break;
    case 6:
        read_page(&fl_azure_provider, rest);
        break;
    case 7:
        read_connection_string(text, text + FL_MIN(strlen(text) + 1, rest.size), &arena);
        break;
#endif
    default:
        break;
    }
    fl_objects_free(&objects);
    fl_arena_free(&arena);
    return 0;
}
