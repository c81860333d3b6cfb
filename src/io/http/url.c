#include "io/http/url.h"

#include "base/handle.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Whether a colon in the host is followed by something other than a port. */
static bool has_odd_colon(const char *host, const char *end) {
    const char *colon = host[0] == '[' ? NULL : memchr(host, ':', (size_t)(end - host));
    return colon && (colon + 1 == end || colon + 1 + strspn(colon + 1, "0123456789") != end);
}

fl_uri fl_uri_parse(const char *uri, bool is_url) {
    size_t length = strspn(uri, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789");
    if (!length || strncmp(uri + length, "://", 3) != 0)
        return (fl_uri){{uri, 0}, {uri, 0}, {uri, 0}, fl_slice_of(uri), {uri, 0}, NULL, {uri, 0}};
    fl_slice scheme = {uri, length};
    const char *stops = is_url ? "/?#" : "/";
    fl_slice options = {uri + length + 3, fl_handle_bytes(uri + length + 3)};
    const char *user = options.data + options.size, *host = user,
               *path = user + strcspn(user, stops);
    for (const char *c = user; c < path; c++)
        if (*c == '@')
            host = c + 1;
    /* A password with a slash in it, as secret keys have, is no valid URI but is still a secret. */
    if (host == user && has_odd_colon(host, path) && strchr(path, '@')) {
        host = strrchr(path, '@') + 1;
        path = host + strcspn(host, stops);
    }
    const char *query = path + strcspn(path, stops + 1);
    return (fl_uri){scheme,
                    fl_slice_between(user, host),
                    fl_slice_between(host, path),
                    fl_slice_between(path, query),
                    fl_slice_of(query),
                    NULL,
                    options};
}

char *fl_uri_encode_at(char *into, fl_slice text, const char *kept) {
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i], lower = fl_lower(c);
        if ((lower >= 'a' && lower <= 'z') || (c >= '0' && c <= '9') ||
            (c && (strchr("-._~", c) || strchr(kept, c)))) {
            *into++ = c;
        } else {
            *into++ = '%';
            *into++ = "0123456789ABCDEF"[(uint8_t)c >> 4];
            *into++ = "0123456789ABCDEF"[c & 15];
        }
    }
    return into;
}

char *fl_uri_encode(fl_slice text, const char *kept, fl_arena *arena) {
    char *encoded = fl_arena_alloc(arena, text.size + 1, 3);
    if (encoded)
        *fl_uri_encode_at(encoded, text, kept) = '\0';
    return encoded;
}

char *fl_arena_print(fl_arena *arena, const char *format, ...) {
    char buffer[1024];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(buffer, sizeof buffer, format, args);
    va_end(args);
    if (length < (int)sizeof buffer)
        return length < 0 ? NULL : fl_arena_copy(arena, buffer, (size_t)length);
    char *text = fl_arena_alloc(arena, (size_t)length + 1, 1);
    va_start(args, format);
    if (text)
        vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

bool fl_uri_names_gzip(const fl_uri *uri) {
    static const char *const endings[] = {"gz", "tgz", "gzip", NULL};
    const char *end = uri->path.data + uri->path.size, *start = end;
    while (start > uri->path.data && start[-1] != '.')
        start--;
    return fl_slice_matches_any(fl_slice_between(start, end), endings);
}
