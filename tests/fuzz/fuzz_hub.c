/* The Hub's JSON and links, its replies, and hf:// URIs, as the first byte says. No request is ever
 * made. */
#include "io/providers/hub.h"
#include "io/providers/remote.h"

#include <stdlib.h>
#include <string.h>

static void require(bool holds) {
    if (!holds)
        abort();
}

static void check_page(fl_status status, fl_page *page) {
    for (size_t i = 0; status == FL_OK && i < page->keys.count; i++) {
        fl_slice key = fl_strings_get(&page->keys, i);
        require(key.size && strlen(key.data) == key.size &&
                page->revisions[i].size_bytes < INT64_MAX);
    }
    require(!page->token[0] || (page->token[0] == '?' && !strchr(page->token, '#')));
    fl_page_free(page);
}

/* The first line is the header Link. */
static void read_page(const char *text, size_t size) {
    size_t link_bytes = strcspn(text, "\n");
    fl_strings headers = {0};
    fl_page page = {0};
    fl_bytes body = {(const uint8_t *)text + link_bytes, size - link_bytes};
    if (fl_strings_add(&headers, fl_slice_of("Link")) &&
        fl_strings_add(&headers, (fl_slice){text, link_bytes}))
        check_page(fl_hub_parse_page(body, &headers, &page, NULL), &page);
    fl_strings_free(&headers);
}

static void read_uri(const char *text, fl_arena *arena) {
    const char *whole = fl_arena_print(arena, "hf://%s", text);
    fl_uri uri = fl_uri_split(whole);
    require(uri.options.size + uri.user.size + uri.host.size + uri.path.size == strlen(text));
    fl_hub_name name;
    if (fl_hub_parse(&uri, &name, NULL) != FL_OK)
        return;
    require(!strstr(fl_arena_print(arena, "/%s%s/", name.revision, name.path), "/../"));
    require(!fl_hub_is_pinned(&uri) || fl_hub_is_commit(fl_slice_of(name.revision)));
    fl_attempt attempt = {&(fl_settings){.endpoint = "https://hub"}, uri, .query = ""};
    const char *url = fl_hub_provider.address(&attempt, arena);
    require(strncmp(url, "https://hub/", 12) == 0 && !strpbrk(url, " \r\n?#"));
}

#ifdef FL_HAVE_REMOTE
#include "io/http/request.h"

/* libcurl must see the first host wherever this library does. */
static void check_origin(const char *first, const char *target) {
    fl_uri from = fl_uri_parse(first, true), to = fl_uri_parse(target, true);
    require(fl_slice_matches(to.scheme, "https"));
    CURLU *parts = curl_url();
    char *host = NULL;
    if (fl_uri_has_origin_of(&from, &to) && !curl_url_set(parts, CURLUPART_URL, target, 0) &&
        !curl_url_get(parts, CURLUPART_HOST, &host, 0))
        require(fl_slice_matches(fl_slice_of(host), "hub"));
    curl_free(host);
    curl_url_cleanup(parts);
}

static void read_redirect(char *text, size_t size) {
    const char *first = "https://hub/o/n/resolve/main/a";
    fl_transfer transfer = {0};
    fl_request request = {.transfer = &transfer,
                          .uri = fl_uri_split("hf://o/n/a"),
                          .is_secure = true,
                          .phase = FL_ASK_HEAD};
    bool goes_on = true;
    for (size_t at = 0, part; goes_on && !request.reply.has_head && at < size; at += part) {
        const char *end = memchr(text + at, '\n', size - at);
        part = end ? (size_t)(end + 1 - text) - at : size - at;
        goes_on = fl_reply_on_header(text + at, 1, part, &request) == part;
    }
    if (fl_reply_redirects(&request) && fl_redirect_follow(&request, first) == CURLE_OK)
        check_origin(first, request.target);
    fl_refusal refusal = {request.reply.status, &request.headers, .kind = FL_REFUSAL_DENIED,
                          .settings = &(fl_settings){.endpoint = "https://hub"}};
    fl_hub_provider.classify(&refusal);
    require(!strpbrk(refusal.code, " =_"));
    request.is_on_way = false;
    fl_reply_free(&request);
    fl_strings_free(&request.headers);
    fl_free(request.target);
    fl_free(transfer.data);
}
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    if (!size_bytes)
        return 0;
    fl_bytes rest = {data + 1, size_bytes - 1};
    fl_arena arena = {0};
    fl_page page = {0};
    char *text = fl_arena_copy(&arena, rest.data, rest.size), commit[FL_COMMIT_BYTES];
    switch (data[0] % 5) {
    case 0:
        read_page(text, rest.size);
        break;
    case 1:
        check_page(fl_hub_parse_tree(rest, &page, NULL), &page);
        break;
    case 2:
        require(fl_hub_parse_commit(rest, commit, NULL) != FL_OK ||
                fl_hub_is_commit(fl_slice_of(commit)));
        break;
    case 3:
        read_uri(text, &arena);
        break;
    default:
#ifdef FL_HAVE_REMOTE
        read_redirect(text, rest.size);
#endif
        break;
    }
    fl_arena_free(&arena);
    return 0;
}
