#include "io/http/provider.h"

#include "base/hash.h"
#include "io/http/credentials.h"

#include <string.h>

fl_slice fl_header(const fl_strings *headers, const char *name) {
    for (size_t end = headers->count; end >= 2; end -= 2)
        if (fl_slice_matches(fl_strings_get(headers, end - 2), name))
            return fl_strings_get(headers, end - 1);
    return (fl_slice){"", 0};
}

uint64_t fl_etag_hash(fl_slice etag) {
    if (etag.size > 2 && memcmp(etag.data, "W/", 2) == 0)
        etag = fl_slice_after(etag, 2);
    if (etag.size > 1 && etag.data[0] == '"' && etag.data[etag.size - 1] == '"')
        etag = (fl_slice){etag.data + 1, etag.size - 2};
    return etag.size ? fl_hash_bytes(0, etag.data, etag.size) | 1 : 0;
}

void fl_take_bearer_token(fl_settings *s, fl_slice token) {
    if (fl_slice_matches(token, "<object>"))
        return;
    s->callback = NULL;
    while (token.size && (uint8_t)token.data[0] <= ' ')
        token = fl_slice_after(token, 1);
    while (token.size && (uint8_t)token.data[token.size - 1] <= ' ')
        token.size--;
    if (!token.size || fl_slice_matches(token, "false"))
        return;
    s->keys.session_token = fl_settings_check(s, fl_arena_copy(&s->arena, token.data, token.size));
    s->account = fl_account_of("key", s->keys.session_token);
    if (!fl_keys_are_printable(&s->keys))
        s->problem = "the token holds a space, a line break or a letter beyond ASCII; give it "
                     "alone, without \"Bearer\"";
}

bool fl_authorize_bearer(const fl_attempt *attempt, const fl_keys *keys,
                         const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena) {
    (void)attempt;
    return !keys->session_token[0] ||
           (headers[0] = fl_arena_print(arena, FL_BEARER "%s", keys->session_token));
}

bool fl_parse_size(fl_slice text, uint64_t *size_bytes) {
    size_t count = 0;
    for (*size_bytes = 0; count < FL_MIN(text.size, 18); count++) {
        if (text.data[count] < '0' || text.data[count] > '9')
            return false;
        *size_bytes = *size_bytes * 10 + (uint64_t)(text.data[count] - '0');
    }
    return count && count == text.size;
}

void fl_page_free(fl_page *page) {
    fl_strings_free(&page->keys);
    fl_strings_free(&page->prefixes);
    fl_free(page->revisions);
    *page = (fl_page){0};
}
