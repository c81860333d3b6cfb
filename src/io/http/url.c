#include "io/http/url.h"

#include "base/handle.h"

#include <arpa/inet.h>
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

static fl_slice without_usual_port(const fl_uri *url) {
    const char *port = fl_slice_matches(url->scheme, "https") ? ":443" : ":80";
    fl_slice host = url->host;
    if (host.size > strlen(port) &&
        fl_slice_matches(fl_slice_after(host, host.size - strlen(port)), port))
        host.size -= strlen(port);
    return host;
}

static bool equals_in_any_case(fl_slice a, fl_slice b) {
    size_t same = 0;
    while (same < FL_MIN(a.size, b.size) && fl_lower(a.data[same]) == fl_lower(b.data[same]))
        same++;
    return same == a.size && same == b.size;
}

/* Parsers may differ on where a user ends, and so on which the host is. */
bool fl_uri_has_origin_of(const fl_uri *first, const fl_uri *second) {
    return second->user.data == second->scheme.data + second->scheme.size + 3 &&
           !second->user.size && equals_in_any_case(first->scheme, second->scheme) &&
           equals_in_any_case(without_usual_port(first), without_usual_port(second));
}

bool fl_uri_is_confidential(const fl_uri *url) {
    if (fl_slice_matches(url->scheme, "https"))
        return true;
    fl_slice host = url->host;
    const char *colon = memrchr(host.data, ':', host.size);
    if (colon && host.data[host.size - 1] != ']')
        host = fl_slice_between(host.data, colon);
    char text[INET_ADDRSTRLEN + 1];
    snprintf(text, sizeof text, "%.*s", FL_SHOWN(host));
    uint8_t address[4];
    return !url->user.size &&
           (fl_slice_matches_any(host, (const char *const[]){"localhost", "[::1]", NULL}) ||
            (inet_pton(AF_INET, text, address) == 1 && address[0] == 127));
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

static int hex_digit(char c) {
    c = fl_lower(c);
    return c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

char *fl_uri_decode_at(char *into, const char *text, bool is_plus_space) {
    for (; *text; text++) {
        int c = *text == '+' && is_plus_space ? ' ' : *text;
        if (c == '%') {
            if (hex_digit(text[1]) < 0 || hex_digit(text[2]) < 0)
                return NULL;
            c = hex_digit(text[1]) * 16 + hex_digit(text[2]);
            text += 2;
        }
        if (!c)
            return NULL;
        *into++ = (char)c;
    }
    *into = '\0';
    return into;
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
